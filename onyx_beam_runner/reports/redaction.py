"""Keeping secrets out of reports, which get shared.

A report never lists the user's options, but an error or a metric may quote one.
"""

from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote

from onyx_runtime.secret_patterns import is_secret_name, mask_url_passwords, secrets_in_option

_SHORTEST_SECRET = 4  # Hiding every "1" or "no" would only garble the text.
_MASK = "[hidden]"


class Redactor:
    def __init__(self, options: Iterable[tuple[str, object]]) -> None:
        secrets = {secret for name, value in options for secret in _secrets(name, value)}
        forms = {
            form
            for secret in secrets
            if len(secret) >= _SHORTEST_SECRET
            for form in (secret, repr(secret)[1:-1], quote(secret, "", errors="replace"))
        }
        self._secrets = sorted(forms, key=len, reverse=True)

    def __call__(self, text: object) -> str:
        """Masks secrets in the text, and escapes lone surrogates, which no file can hold."""
        clean = str(text)
        for secret in self._secrets:
            clean = clean.replace(secret, _MASK)
        return mask_url_passwords(clean, _MASK).encode(errors="backslashreplace").decode()


def _secrets(name: str, value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets(name if is_secret_name(name) else str(key), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets(name, item)
    elif value is not None and not isinstance(value, bool):
        yield from secrets_in_option(name, str(value))
