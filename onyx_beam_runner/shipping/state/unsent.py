"""What a worker has in place of a value that could not be sent to it."""

from typing import Any, NoReturn

_USES = """
    getattribute setattr delattr call bool len iter next contains getitem setitem delitem enter exit
    eq ne lt le gt ge str format bytes fspath int float index neg abs reduce_ex
    add radd sub rsub mul rmul truediv rtruediv floordiv mod rmod pow and rand or ror matmul rmatmul
"""


class UnsentValueUsed(BaseException):
    """A step has used such a value. `except Exception` in user code must not hide that."""


class Unsent:
    """Raises on any use."""

    message: str


def unsent(name: str, reason: str) -> Any:
    message = (
        f"A step uses {name}, which the script set to a value that cannot be sent to the workers "
        f"({reason}). Make the value in the DoFn's setup, or when its module is imported."
    )

    def refuse(*_: object, **__: object) -> NoReturn:
        raise UnsentValueUsed(message)

    def refuse_attribute(self: object, attribute: str) -> object:
        return type(self) if attribute == "__class__" else refuse()

    methods: dict[str, Any] = {f"__{use}__": refuse for use in _USES.split()}
    methods |= {"__getattribute__": refuse_attribute, "__hash__": object.__hash__}
    methods |= {"__repr__": refuse, "message": message}
    # A function written in C names only the type of an argument that it rejects.
    return type(f"{name}, which cannot be sent to the workers", (Unsent,), methods)()
