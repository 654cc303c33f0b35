"""Keeping whatever stops a job from doing so in the middle of publishing."""

import logging
import time
from dataclasses import dataclass

from onyx_runtime.master import held_signals

_LOGGER = logging.getLogger(__name__)

_POLL_SECONDS = 0.005


@dataclass
class PublishingGate:
    """Flags between the master's thread and others, since a signal handler may take no lock.

    Each side sets its own flag and then reads the other's, so at least one sees the other.
    """

    holds_signals: bool  # For a job of a thread that cannot install handlers.
    is_publishing: bool = False
    is_cancelled: bool = False
    is_held: bool = False  # The driver may be about to die, so publishing must not begin.

    def enter(self) -> bool:
        """Called by the master to begin or go on publishing. False if it was cancelled first."""
        while not self.is_publishing:
            if self.holds_signals:
                held_signals.hold()
            self.is_publishing = True
            if self.is_cancelled or self.is_held:
                self.leave()
                if self.is_cancelled:
                    return False
                time.sleep(_POLL_SECONDS)
        return True

    def leave(self) -> None:
        if self.is_publishing and self.holds_signals:
            held_signals.let_go()
        self.is_publishing = False

    def wait_out(self) -> None:
        """Returns when the job is not publishing. A Ctrl-C meanwhile is raised only then."""
        interruption = None
        while self.is_publishing:
            try:
                time.sleep(_POLL_SECONDS)
            except BaseException as error:
                if interruption is None:
                    _LOGGER.warning("The job stops as soon as its files are published.")
                interruption = error
        if interruption:
            raise interruption
