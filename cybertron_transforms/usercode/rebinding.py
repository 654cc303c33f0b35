"""Searches source text for names that may be assigned at run time. Some matches are false."""

import builtins
import re
import sys
import sysconfig
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType

_DECLARED = re.compile(r"(?:global|nonlocal)[ \t]+((?:[\w, \t]|\\\n)+)")
_ASSIGNED = re.compile(
    r"\.\w+ *(?:(?::[^=\n]+|[-+*/|&%^]+|<<|>>)?=(?!=)|,[\w., ]*[\w,][)\]]? = |[)\]] = )"
)
_BY_NAME = re.compile(r"(?:setattr(?:__)?|[. @]patch(?:\.object)?)\(\s*([^\n]*)")
_NAMESPACE_WRITE = re.compile(
    r"(?:\.__dict__|vars\(.*?\)|globals\(\))(?=\[.*\] *[-+]?=[^=]|\.update|\.setdefault| \|?= )(.*)"
)
_LITERAL_NAME = re.compile(r"(?:[^,]*, *)?['\"][\w.]+['\"] *[,)]")


@dataclass(frozen=True)
class Rebindings:
    declared: frozenset[str]  # In a `global` or `nonlocal` statement.
    on_self: frozenset[str]
    on_others: frozenset[str]  # Assigned as an attribute of what may be a module or a class.
    any_variable: bool
    any_attribute: bool

    def may_rebind(self, name: str, is_attribute: bool) -> bool:
        if name in self.on_others:
            return True
        if is_attribute:
            return self.any_attribute or name in self.on_self
        return name in self.declared or (self.any_variable and not hasattr(builtins, name))


@lru_cache(maxsize=256)
def rebindings(text: str) -> Rebindings:
    on_self: set[str] = set()
    on_others: set[str] = set()
    for found in _ASSIGNED.finditer(text):
        names = re.findall(r"\.(\w+)", found[0])
        is_own = len(names) == 1 and text.endswith("self", 0, found.start())
        (on_self if is_own else on_others).update(names)
    calls = _BY_NAME.findall(text)
    on_others.update(name for call in calls for name in re.findall(r"(\w+)['\"]", call))
    computed = [call for call in calls if not _LITERAL_NAME.match(call)]
    are_own = [call.startswith("self") for call in computed]
    for found in _NAMESPACE_WRITE.finditer(text):
        are_own.append(text.endswith("self", 0, found.start()) or found[0].startswith("vars(self)"))
        if not are_own[-1]:
            on_others.update(re.findall(r"(\w+)['\"=]", found[1]))
    return Rebindings(
        frozenset(name for names in _DECLARED.findall(text) for name in re.findall(r"\w+", names)),
        frozenset(on_self),
        frozenset(on_others),
        any_variable=not all(are_own)
        or any(word in text for word in ("globals()", "__globals__", "cell_contents")),
        any_attribute=bool(are_own) or ".__class__ = " in text,
    )


def assigned_from_outside(module: str) -> frozenset[str]:
    """The attributes that the user's loaded modules may set on this module or on its classes."""
    mention = module.rpartition(".")[2]
    name = re.escape(mention)
    imports = re.compile(rf"(?:import|from) (?:[^\n]*|\([^)]*)\b{name}\b|['\"][\w.]*{name}\.")
    texts = (_read(file) for file in _user_files(len(sys.modules)))
    users = (text for text in texts if mention in text and imports.search(text))
    return frozenset(attribute for text in users for attribute in rebindings(text).on_others)


@lru_cache(maxsize=1)
def _user_files(loaded_modules: int) -> list[str]:
    """The source files of loaded modules that are not installed. The count is the cache's key."""
    paths = sysconfig.get_paths()
    installed = tuple(paths[kind] for kind in ("stdlib", "purelib", "platlib"))
    modules = (one for one in list(sys.modules.values()) if issubclass(type(one), ModuleType))
    # Reads `__dict__` directly, since ordinary attribute access would load a lazy module.
    namespaces = (object.__getattribute__(module, "__dict__") for module in modules)
    files = (namespace.get("__file__") for namespace in namespaces)
    sources = (file for file in files if isinstance(file, str) and file.endswith(".py"))
    return [file for file in sources if not file.startswith(installed)]


@lru_cache(maxsize=1024)
def _read(file: str) -> str:
    try:
        with open(file, encoding="utf-8", errors="replace") as source:
            return source.read()
    except OSError:
        return ""
