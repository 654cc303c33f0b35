"""Puts the `.pth` file at the top of site-packages, which `data_files` cannot do."""

from pathlib import Path

from setuptools.command.build_py import build_py

_HOOK = "onyx_beam_runner.pth"


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        install = self.get_finalized_command("install")
        folder = Path(install.install_lib if self.editable_mode else self.build_lib)
        folder.mkdir(parents=True, exist_ok=True)
        self.copy_file(_HOOK, str(folder / _HOOK))
