"""Giving one sink's written files their final names, so that it has its old result or its new."""

import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

from onyx_beam_runner.files import storage
from onyx_beam_runner.files.storage import Move

_LOGGER = logging.getLogger(__name__)

JOURNAL = "publication.json"


@dataclass(frozen=True)
class Publication:
    """All the changes that publish a result. They are chosen before the first is made.

    Carrying it out again continues where a killed process stopped: a file has been named if and
    only if it has left its temporary name.
    """

    folder: str  # The sink's temporary folder, which also takes the journal and the backups.
    moves: Sequence[Move]
    overwritten: Sequence[str]  # The new names that old files have.
    obsolete: Sequence[str]  # Old files under other names.

    @property
    def targets(self) -> list[str]:
        return [target for _, target in self.moves]

    @classmethod
    def from_journal(cls, folder: str) -> "Publication | None":
        """The publication that was begun in this folder, if there is one."""
        with suppress(OSError, ValueError, TypeError):
            if storage.existing([journal := f"{folder}/{JOURNAL}"]):
                with storage.read(journal) as file:
                    return cls(**{**json.loads(file.read()), "folder": folder})
        return None

    def name_files(self) -> None:
        """Names the new files. If that fails, it puts the old result back and raises."""
        if pending := self._pending():
            self._write_journal()
            self._name(pending, storage.back_up, lambda: storage.for_each(storage.move, pending))

    def name_files_by(self, finalize: Callable[[], None]) -> None:
        """The same for a sink with code of its own, which expects the new names to be free."""
        self._name(self._pending(), storage.move, finalize)

    def check_named(self) -> None:
        """Raises if a new file is under neither of its names."""
        for target in sorted(set(self.targets) - storage.existing(self.targets)):
            raise FileNotFoundError(f"The file that was to become {target!r} went missing.")

    def remove_obsolete(self) -> None:
        if paths := sorted(storage.existing(self.obsolete)):
            _LOGGER.warning(
                "Deleting %d files of an earlier result: %s to %s.", len(paths), paths[0], paths[-1]
            )
            storage.delete(paths)

    def _name(
        self, pending: list[Move], keep: Callable[[str, str], None], name: Callable[[], None]
    ) -> None:
        backups = self._backups()
        at_risk = [(target, backups[target]) for _, target in pending if target in backups]
        try:
            if at_risk:
                storage.make_folder(self.folder)
                there = storage.existing([*backups, *backups.values()])
                storage.for_each(keep, [m for m in at_risk if m[0] in there and m[1] not in there])
            name()
        except BaseException as error:
            try:
                self._roll_back()
            except Exception as second:
                error.add_note(
                    f"The earlier result could not be put back ({second}). The files that are "
                    f"missing from either result are in {self.folder!r}."
                )
            raise

    def _roll_back(self) -> None:
        if not (unnamed := {target for _, target in self._pending()}):
            return  # The new result is whole.
        backups = self._backups()
        there = storage.existing([*self.targets, *backups.values()])
        for source, target in self.moves:
            if target in there and target not in unnamed:
                with suppress(OSError):  # This lets another attempt start afresh.
                    storage.move(target, source)
        storage.delete(storage.existing(set(self.targets) - backups.keys()))
        errors = []
        for target, backup in backups.items():
            try:
                if backup in there:
                    storage.move(backup, target)
            except OSError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        storage.delete(storage.existing([f"{self.folder}/{JOURNAL}"]))

    def _pending(self) -> list[Move]:
        there = storage.existing([source for source, _ in self.moves])
        return [(source, target) for source, target in self.moves if source in there]

    def _backups(self) -> dict[str, str]:
        return {path: f"{self.folder}/earlier-{n}" for n, path in enumerate(self.overwritten)}

    def _write_journal(self) -> None:
        """Tells the next run what was under way, in case the driver is killed."""
        if Publication.from_journal(self.folder) is None:
            storage.delete(storage.existing([journal := f"{self.folder}/{JOURNAL}"]))
            with storage.create(journal) as file:
                file.write(json.dumps(asdict(self)).encode())
