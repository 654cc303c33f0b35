from collections.abc import Sequence

from onyx_beam_runner.adapters.dofns import LoadedDoFn
from onyx_beam_runner.execution.side_inputs import SideInput
from onyx_beam_runner.execution.steps.base import Site
from onyx_beam_runner.execution.steps.par_do import DoStep
from onyx_beam_runner.execution.user_state import KeyState


class StatefulDoStep(DoStep):
    """With all of a key's input seen, its watermark is at infinity, so every timer is due."""

    user_state: KeyState

    def __init__(self, site: Site, dofn: LoadedDoFn, side_inputs: Sequence[SideInput]) -> None:
        super().__init__(site, dofn, side_inputs)
        self.user_state = KeyState()

    def end_key(self) -> None:
        self.cursor.step = self
        for due in self.user_state.end_key():
            self.runner.process_user_timer(
                due.spec, due.key, due.window, due.timestamp, due.pane, due.tag
            )

    def teardown(self) -> None:
        super().teardown()
        self.user_state.teardown()
