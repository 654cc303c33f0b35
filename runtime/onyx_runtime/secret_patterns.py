"""Recognising passwords, tokens and keys in options, URLs, requirements and files.

Hiding too much costs little and refusing too much stops a job, so the patterns that refuse are
narrower. All are compiled on first use, which keeps this module quick to import.
"""

import re
from collections.abc import Iterator
from urllib.parse import unquote

_SECRET_NAME = (
    r"(?i)pass(?:word|wd|phrase|$)|pwd|secret|token(?!iz|is|s)|credential|auth(?!or(?!i[sz]))"
    r"|cookie|signature|dsn|connection.?string|webhook"
    r"|(?:api|access|account|private|license)[-_]?key"
)
# These name a field as often as a secret, as in `--group_key=user`.
_DOUBTFUL_NAME = r"(?i)(?:^|[-_])(?:key|pin|salt|sig)$"
_FIELD = r"[a-z_.]{1,24}"
_URL_PASSWORD = r"://[^\s/:@]{0,200}:([^\s/]{1,500})@"
# For text that is one URL: a token in place of the user, or a password with a slash.
_URL_LOGIN = r"://(?:([\w.~%-]{16,500}):?|[^\s/:@]{0,200}:(?!\d+/)(\S{1,500}))@"
_NAME_GIVEN = r"""([\w.-]{1,100})["']?\s?[=:]\s?"""
_PARAMETER = _NAME_GIVEN + r"""["']?(?:(?:Bearer|Basic) )?(?=([^\s&;,"']{1,2000}))"""
_QUOTED = _NAME_GIVEN + r"""(?=(["'])(.{1,2000}?)(?<!\\)\2)"""
_QUERY_SECRET = r"(?i)[?&][\w-]*(?:token|key|sig|secret|pass|auth)[\w-]*=([^&#\s]+)"
_ENV_FILE = r"(^|/)(\.env(\.(?!example|sample|template).*)?|[^/]*\.env)$"
# The first line of a key, as a file or a JSON string has it. Code that only quotes it passes.
_PRIVATE_KEY = rb"(?m)-----BEGIN [A-Z ]*PRIVATE KEY-----(\r?$|(\\r)?\\n[\w+/]{16})"


def is_secret_name(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name))


def secrets_in_option(name: str, text: str) -> Iterator[str]:
    """Yields what may be secret in an option's value: all of it, a URL's login, or a parameter."""
    yield from re.findall(_URL_PASSWORD, text)
    yield from map("".join, re.findall(_URL_LOGIN, text))
    for key, *_, value in [(name, text), *re.findall(_PARAMETER, text), *re.findall(_QUOTED, text)]:
        if is_secret_name(key):
            if value.lower() not in ("true", "false"):
                yield value
        elif re.search(_DOUBTFUL_NAME, key) and not re.fullmatch(_FIELD, value):
            yield value


def mask_url_passwords(text: str, mask: str) -> str:
    return re.sub(_URL_PASSWORD, lambda url: f"{url[0].removesuffix(url[1] + '@')}{mask}@", text)


def shown(location: str) -> str:
    """A path as it is, or a URL without its login and query, which may hold keys."""
    return re.sub(r"://.*@", "://", location).partition("?")[0] if "://" in location else location


def without_keys_of(location: str, text: str) -> str:
    """Hides the keys of the URL `location` wherever `text` quotes them."""
    text = text.replace(location, shown(location))
    for key in re.findall(r"://[^:/]*:(.+)@", location):
        text = text.replace(key, "***").replace(unquote(key), "***")
    return text


def is_secret_requirement(line: str) -> bool:
    """True if a line for pip holds a password or token, other than as a `${NAME}`."""
    secrets = re.findall(_QUERY_SECRET, line)
    for scheme, login in re.findall(r"(\w+)://([^/\s]+)@", line):
        if scheme != "ssh" or ":" in login:
            secrets.append(login.rpartition(":")[2])
    return not all(re.fullmatch(r"\$\{\w+\}", secret) for secret in secrets)


def is_secret_file(name: str, data: bytes) -> bool:
    return bool(re.search(_ENV_FILE, name) or re.search(_PRIVATE_KEY, data))
