"""The user's code reaching a node that has none of the driver's files."""

import json
import subprocess
import sys

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import SetupOptions

from onyx_beam_runner.shipping.archive import user_code
from onyx_runtime.errors import OnyxError
from tests.support import ONYX, read_shards, run_script
from tests.support.files import write_files, write_wheel
from tests.support.ray_cluster import RAY, run_on_ray

pytestmark = [pytest.mark.ray, pytest.mark.timeout(600)]  # A node installs packages.


def test_modules_packages_and_requirements_reach_the_node(on_spot, unshared, tmp_path, monkeypatch):
    write_wheel(tmp_path, "listed", {"listed.py": "NAME = 'listed'"})
    write_wheel(tmp_path, "needed", {"needed.py": "NAME = 'needed'"})
    extra = write_wheel(
        unshared, "extra", {"extra.py": "from needed import *"}, requires=["needed"]
    )
    write_files(
        unshared,
        {
            "requirements.txt": f"--find-links {tmp_path}\nlisted==1.0\n",
            "twin.py": "NAME = 'beside the script'",
            "first/twin.py": "NAME = 'first'",
            "last/twin.py": "NAME = 'last'",
            "last/lazy/part.py": "NAME = 'lazy'",
            "project/__init__.py": "",
            "project/table.txt": "packaged",
            "setup.py": """
                from setuptools import setup
                setup(name="project", packages=["project"], package_data={"": ["*.txt"]})
            """,
        },
    )
    monkeypatch.setenv("DRIVERS_SECRET", "hunter2")
    script = """
        import importlib.resources, os, sys
        import apache_beam as beam

        sys.path[:] = ["first", *sys.path, "last"]
        import project, twin
        os.environ["SET_BY_SCRIPT"] = "yes"

        def look(_):
            import extra, lazy.part, listed
            table = importlib.resources.files(project).joinpath("table.txt").read_text()
            print([twin.NAME, lazy.part.NAME, listed.NAME, extra.NAME, table])
            print([*map(os.environ.get, ["TEST_NODE", "DRIVERS_SECRET", "SET_BY_SCRIPT"])])

        with beam.Pipeline(argv=sys.argv[1:]) as p:
            p | beam.Create([0]) | beam.Map(look)
    """
    flags = ["--requirements_file=requirements.txt", "--setup_file=setup.py"]

    done = run_script(unshared, script, *on_spot, *flags, f"--extra_package={extra}", timeout=None)

    assert done.returncode == 0, done.stderr
    assert (
        "['first', 'lazy', 'listed', 'needed', 'packaged']\n['spot', None, 'yes']\n" in done.stdout
    )


def test_requirements_join_a_jobs_uv_packages(on_spot, tmp_path):
    jobs = write_wheel(tmp_path, "jobs", {"jobs.py": "NAME = 'of the job'"})
    write_wheel(tmp_path, "listed", {"listed.py": "NAME = 'listed'"})
    write_files(tmp_path, {"requirements.txt": "--no-index --find-links .\nlisted"})
    config = {"eager_install": False}  # Saves a second install, for the job itself.
    script = f"""
        import sys
        import apache_beam as beam
        import ray

        def look(_):
            import jobs, listed
            print([jobs.NAME, listed.NAME])

        ray.init(runtime_env={{"uv": ["{jobs}"], "config": {config}}})
        with beam.Pipeline(argv=sys.argv[1:]) as p:
            p | beam.Create([0]) | beam.Map(look)
    """

    done = run_script(
        tmp_path, script, *on_spot, "--requirements_file=requirements.txt", timeout=None
    )

    assert done.returncode == 0, done.stderr
    assert "['of the job', 'listed']" in done.stdout


def test_another_version_of_beam_on_a_node_is_an_error(on_spot, tmp_path):
    older = write_wheel(tmp_path, "apache_beam", {}, version="2.1.0")

    with pytest.raises(OnyxError, match=r"apache-beam is 2\.1\.0 on the Ray node 10\.99"):
        run_on_ray(lambda p: p | beam.Create([1]), *on_spot, f"--extra_package={older}")


def test_a_submitted_job_has_its_working_folder_on_each_node(on_spot, unshared, tmp_path):
    write_files(
        unshared,
        {
            "lines.txt": "a\nb\n",
            "suffix.txt": "!",
            "helper.py": """
                import os, pathlib

                def mark(line):
                    suffix = pathlib.Path(__file__).with_name("suffix.txt").read_text()
                    return f"{line}{suffix} {os.environ['GREETING']} {os.environ['TEST_NODE']}"
            """,
            "job.py": f"""
                import sys
                import apache_beam as beam
                import helper

                with beam.Pipeline(argv=sys.argv[1:]) as p:
                    lines = p | beam.io.ReadFromText("lines.txt") | beam.Map(helper.mark)
                    lines | beam.io.WriteToText("{tmp_path}/out")
            """,
        },
    )
    submit = [RAY, "job", "submit", "--address=http://127.0.0.1:8265", f"--working-dir={unshared}"]
    submit += ["--runtime-env-json", json.dumps({"env_vars": {"GREETING": "hello"}})]

    done = subprocess.run(
        [*submit, "--", sys.executable, "job.py", ONYX, *on_spot], capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted(read_shards(tmp_path / "out")) == ["a! hello spot", "b! hello spot"]


def test_a_package_that_holds_a_dotenv_file_is_refused(tmp_path):
    setup = """
        from setuptools import setup
        setup(name="project", packages=["project"], package_data={"": [".env"]})
    """
    write_files(tmp_path, {"setup.py": setup, "project/__init__.py": "", "project/.env": "KEY=1"})

    with pytest.raises(ValueError, match=r"includes project/\.env"):
        user_code(SetupOptions([f"--setup_file={tmp_path}/setup.py"]))
