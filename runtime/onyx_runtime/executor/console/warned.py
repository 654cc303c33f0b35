"""Showing a worker's warnings through the driver's `warnings.showwarning`."""

import pickle
import warnings
from contextlib import suppress
from typing import NamedTuple


class Warned(NamedTuple):
    """A warning that a worker's filters let through."""

    text: str
    category_name: str
    pickled: bytes  # The warning itself, if it can be pickled.
    file: str
    line: int
    may_repeat: bool

    @classmethod
    def of(cls, message: Warning | str, category: type[Warning], file: str, line: int) -> "Warned":
        text, pickled = str(message), b""
        with suppress(Exception):
            pickled = pickle.dumps((message, category))
        actions = (
            action
            for action, pattern, kind, module, _ in warnings.filters
            if issubclass(category, kind) and (pattern is None or pattern.match(text))
            if module is None or action == "always"
            if action not in ("ignore", "error")  # Neither was applied, since it got here.
        )
        may_repeat = next(actions, "default") in ("always", "all")
        return cls(text, category.__name__, pickled, file, line, may_repeat)

    def show(self) -> None:
        try:
            message, category = pickle.loads(self.pickled)
        except Exception:
            category = type(self.category_name, (Warning,), {})
            message = category(self.text)
        warnings.showwarning(message, category, self.file, self.line)
