"""Keeping secrets out of reports, which get shared.

A report never lists the user's options, but an error or a metric may quote one.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote

_SECRET_NAME = re.compile(
    r"pass(?:word|wd|phrase|$)|pwd|secret|token(?!iz|is|s)|credential|auth(?!or(?!i[sz]))|cookie"
    r"|signature|dsn|connection.?string|webhook|(?:api|access|account|private|license)[-_]?key",
    re.IGNORECASE,
)
# These name a field as often as a secret, as in `--group_key=user`.
_DOUBTFUL_NAME = re.compile(r"(?:^|[-_])(?:key|pin|salt|sig)$", re.IGNORECASE)
_FIELD = re.compile(r"[a-z_.]{1,24}")
_URL_PASSWORD = re.compile(r"://[^\s/:@]{0,200}:([^\s/]{1,500})@")
# In an option, which is one URL: a token in place of the user, or a password with a slash.
_URL_LOGIN = re.compile(r"://(?:([\w.~%-]{16,500}):?|[^\s/:@]{0,200}:(?!\d+/)(\S{1,500}))@")
_NAME_GIVEN = r"""([\w.-]{1,100})["']?\s?[=:]\s?"""
_PARAMETER = re.compile(_NAME_GIVEN + r"""["']?(?:(?:Bearer|Basic) )?(?=([^\s&;,"']{1,2000}))""")
_QUOTED_PARAMETER = re.compile(_NAME_GIVEN + r"""(?=(["'])(.{1,2000}?)(?<!\\)\2)""")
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
        """Also escapes lone surrogates, which no file can hold."""
        clean = str(text)
        for secret in self._secrets:
            clean = clean.replace(secret, _MASK)
        clean = _URL_PASSWORD.sub(lambda url: f"{url[0].removesuffix(url[1] + '@')}{_MASK}@", clean)
        return clean.encode(errors="backslashreplace").decode()


def _secrets(name: str, value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets(name if _SECRET_NAME.search(name) else str(key), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets(name, item)
    elif value is not None and not isinstance(value, bool):
        text = str(value)
        yield from _URL_PASSWORD.findall(text)
        yield from map("".join, _URL_LOGIN.findall(text))
        pairs = [(name, text), *_PARAMETER.findall(text)]
        pairs += [(key, item) for key, _, item in _QUOTED_PARAMETER.findall(text)]
        yield from (item for key, item in pairs if _is_secret(key, item))


def _is_secret(name: str, value: str) -> bool:
    if _SECRET_NAME.search(name):
        return value.lower() not in ("true", "false")
    return bool(_DOUBTFUL_NAME.search(name)) and not _FIELD.fullmatch(value)
