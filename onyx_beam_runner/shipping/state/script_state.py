"""All that a worker takes over from the script's modules and libraries: gathered, then applied."""

import builtins
import gc
import importlib
import sys
import types
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from onyx_beam_runner.compat import pickling
from onyx_beam_runner.shipping.state import plain_data
from onyx_beam_runner.shipping.state.enums import Member, complete_enums, members_of_enums
from onyx_beam_runner.shipping.state.hashed_values import HashedGlobals
from onyx_beam_runner.shipping.state.imports import AfterImport
from onyx_beam_runner.shipping.state.large_values import without_unchanged
from onyx_beam_runner.shipping.state.library_settings import SETTINGS, Clues
from onyx_beam_runner.shipping.state.mishaps import tolerating
from onyx_beam_runner.shipping.state.nodes import Attributes, Class, Graph, Named
from onyx_beam_runner.shipping.state.on_demand import find_on_demand, flags_of_libraries
from onyx_beam_runner.shipping.state.ownership import (
    MAIN,
    Ownership,
    is_class,
    is_dunder,
    is_immutable,
    namespace,
)
from onyx_beam_runner.shipping.state.patches import PatchSite, changes_in_libraries, is_users_code
from onyx_beam_runner.shipping.state.random_streams import STREAMS, Randomness, StepDraws
from onyx_beam_runner.shipping.state.reach import Reach
from onyx_beam_runner.shipping.state.rebuilding import Rebuilder
from onyx_beam_runner.shipping.state.script_code import Replaced, ScriptCode
from onyx_beam_runner.shipping.state.shielding import shield_from
from onyx_beam_runner.shipping.state.snapshot import GraphBuilder
from onyx_beam_runner.shipping.state.subclasses import Subclass, define_in_order, match_imported
from onyx_runtime.secret_patterns import is_secret_name

# The objects that each step is made of, by its name, in the pipeline's order.
StepObjects = Mapping[str, Sequence[object]]


class ModuleState(NamedTuple):
    file: str | None  # None if no import would make the module.
    is_certain: (
        bool  # Whether the steps are known to reach it. Others wait until they are imported.
    )
    attributes: Attributes
    classes: list[tuple[int, Attributes]]


class ScriptState(NamedTuple):
    graph: Graph
    main: Mapping[str, int]
    modules: Mapping[str, ModuleState]
    patches: Mapping[PatchSite, Attributes]
    settings: Mapping[str, int]
    enums: Mapping[str, Mapping[str, Member]]
    randomness: Randomness
    subclasses: Sequence[Subclass]


def gather(steps: StepObjects | None, others: Iterable[object]) -> ScriptState:
    """Reads the driver's state. `others` are further objects that any step may use."""
    was_collecting = gc.isenabled()
    gc.disable()  # The walks make many containers and no garbage.
    try:
        return _gather(steps, others)
    finally:
        if was_collecting:
            gc.enable()


def _gather(steps: StepObjects | None, others: Iterable[object]) -> ScriptState:
    ownership = Ownership()
    script, reach = ScriptCode(ownership), Reach(ownership)
    randomness = Randomness.of_driver(_walk_steps(steps, reach), "seed" in script.names)
    script.add_modules(reach.certain)
    patches = changes_in_libraries(ownership, script)
    settings = read_settings(ownership, script)
    reach.add([*others, *patches.values(), *settings.values()])
    classes, code = [kind for kind, _ in reach.classes.values()], reach.called_code()
    replaced = script.replaced([*map(ownership.modules.get, reach.modules), *classes], code)
    homes = _homes(ownership, reach, replaced)
    snapshot = GraphBuilder(ownership, homes, replaced, reach.reads_annotations())
    main = {name: snapshot.add(value) for name, value in _main_values(ownership, reach).items()}
    modules = _module_states(ownership, reach, snapshot)
    patched = {
        place: snapshot.attributes({place.name: value}, module=ownership.loaded[place.module])
        for place, value in patches.items()
    }
    numbers = {name: snapshot.add(value) for name, value in settings.items()}
    subclasses = [Subclass.of(kind, snapshot.add(kind)) for kind in reach.subclasses()]
    enums = members_of_enums(snapshot)
    if snapshot.unsendable:
        code -= script.configuring(reach.called(), code)
    graph = snapshot.graph()._replace(on_demand=find_on_demand(code, classes, snapshot.unsendable))
    return ScriptState(
        _lightened(graph, modules), main, modules, patched, numbers, enums, randomness, subclasses
    )


def _walk_steps(steps: StepObjects | None, reach: Reach) -> Iterator[StepDraws]:
    """Adds the steps to `reach`, and yields what each is the first to draw numbers from."""
    if steps is None:
        reach.add_everything()
    for step, objects in (steps or {}).items():
        reach.generators = []
        reach.add(objects)
        yield StepDraws(step, reach.generators, reach.names)


def _lightened(graph: Graph, modules: Mapping[str, ModuleState]) -> Graph:
    holders: dict[Named, Attributes] = {}
    for name, module in modules.items():
        if not (module.file and module.is_certain):
            continue
        holders[Named(name, "")] = module.attributes
        for number, attributes in module.classes:
            if isinstance(node := graph.nodes[number], Class):
                holders[node.name] = attributes
    return graph._replace(nodes=without_unchanged(graph.nodes, holders))


def read_settings(ownership: Ownership, script: ScriptCode) -> dict[str, object]:
    clues = Clues(partial(is_users_code, ownership=ownership), script.names, script.strings)
    found = {}
    for name, setting in SETTINGS.items():
        if setting.module in ownership.loaded and setting.module not in ownership.modules:
            with tolerating(name):
                found[name] = setting.read(ownership.loaded[setting.module], clues)
    return {name: value for name, value in found.items() if value}


def _homes(ownership: Ownership, reach: Reach, replaced: Replaced) -> dict[int, Named]:
    """For each global of the reached modules, by its id, the first name that it was given."""
    homes: dict[int, Named] = {}
    for module in ownership.modules:
        if module in reach.certain and module != MAIN:
            changed = replaced.on(ownership.modules[module])
            for name, value in list(namespace(ownership.modules[module]).items()):
                if name not in changed and not plain_data.is_scalar(value):
                    homes.setdefault(id(value), Named(module, name))
    return homes


def _main_values(ownership: Ownership, reach: Reach) -> dict[str, object]:
    """The script's globals that a worker may look up in `__main__`, as pickle does."""
    reached = reach.modules.get(MAIN, ())
    return {
        name: value
        for name, value in list(namespace(ownership.modules[MAIN]).items())
        if (is_class(value) and namespace(value).get("__module__") == MAIN)
        or (not is_dunder(name) and name in reached)
        or (reach.has_seen(value) and _is_pickled_by_name(value))
    }


def _is_pickled_by_name(value: Any) -> bool:
    if type(value) is types.FunctionType:
        return True
    with suppress(Exception):
        has_own_way = any("__reduce__" in vars(kind) for kind in type(value).__mro__[:-1])
        return has_own_way and value.__module__ == MAIN and isinstance(value.__reduce__(), str)
    return False


def _module_states(
    ownership: Ownership, reach: Reach, snapshot: GraphBuilder
) -> dict[str, ModuleState]:
    flags = flags_of_libraries(reach.called(), ownership)
    states = {
        name: _module_state(name, ownership, reach, snapshot, flags)
        for name in ownership.modules
        if name in reach.modules and name != MAIN
    }
    for kind, reached in reach.classes.values():
        with tolerating(f"the class {kind.__qualname__}"):
            state = states.get(kind.__module__)
            if state and state.file is not None and "<locals>" not in kind.__qualname__:
                attributes = snapshot.attributes(_carried_of_class(kind, reached), vars(kind))
                state.classes.append((snapshot.add(kind), attributes))
    return states


def _module_state(
    name: str, ownership: Ownership, reach: Reach, snapshot: GraphBuilder, flags: Collection[object]
) -> ModuleState:
    scope = dict(namespace(ownership.modules[name]))
    is_built = ownership.is_built_at_run_time(name)
    values = _carried(scope, reach.modules[name])
    values = {key: value for key, value in values.items() if (name, key) not in flags}
    return ModuleState(
        None if is_built else scope.get("__file__") or "",
        # One that is still being imported is what runs the pipeline, and would do so again.
        name in reach.certain and not getattr(scope.get("__spec__"), "_initializing", False),
        snapshot.attributes(values, scope, ownership.modules[name]),
        [],
    )


def _carried(scope: Mapping[str, Any], reached: Collection[str]) -> dict[str, object]:
    """What is reached, and small plain values in case code gets at them in a way not foreseen."""
    return {
        name: value
        for name, value in list(scope.items())
        if (name in reached and not (is_dunder(name) and not callable(value)))
        or (type(name) is str and _is_spare(name, value))
    }


def _is_spare(name: str, value: object) -> bool:
    return not is_dunder(name) and plain_data.is_small(value) and not is_secret_name(name)


def _carried_of_class(kind: type, reached: Collection[str]) -> dict[str, object]:
    """Leaves out the workings of enums, abstract classes and slots."""
    members = namespace(kind).get("_member_map_", ())
    return {
        name: value
        for name, value in _carried(vars(kind), reached).items()
        if name not in members
        and name != "_abc_impl"
        and (is_dunder(name) or not name[0] == name[-1] == "_")
        and type(value).__name__ not in ("member_descriptor", "_tuplegetter")
    }


def apply(state: ScriptState) -> types.ModuleType:
    """Sets a worker up, and returns its `__main__`."""
    rebuilder, hashed = Rebuilder(state.graph), HashedGlobals()
    watcher = AfterImport(lambda one: hashed.watch(one) if one.__name__ in state.modules else None)
    main = sys.modules[MAIN] = types.ModuleType(MAIN)
    vars(main)["__builtins__"] = builtins
    vars(main)["__getattr__"] = partial(_load_into_main, state.main, rebuilder)
    shield_from(state.patches)
    complete_enums(state.enums, rebuilder)
    _build_modules(state.modules)
    for name, number in state.settings.items():
        if SETTINGS[name].comes_first:
            _write_setting(name, number, rebuilder)
    with watcher.holding_back():
        for name, module in state.modules.items():
            watcher.add(name, partial(_keep_hashed, hashed, state.modules, rebuilder))
            watcher.add(name, partial(_update_module, name, module, rebuilder))
        for name, number in state.settings.items():
            watcher.add(SETTINGS[name].module, partial(_write_setting, name, number, rebuilder))
        for place, attributes in state.patches.items():
            watcher.add(place.module, partial(_patch, place, attributes, rebuilder))
        # All are imported before any is changed, since an import may add to another's registry.
        for name in [name for name, module in state.modules.items() if module.is_certain]:
            with suppress(Exception):  # A step that needs it will try again, and fail.
                importlib.import_module(name)
        match_imported(state.subclasses)
    define_in_order(state.subclasses, partial(rebuilder.value, name="a subclass"))
    STREAMS.adopt(state.randomness)
    return main


def load_main(state: ScriptState) -> None:
    """Dill's functions look for their globals in `__main__`, and never ask its `__getattr__`."""
    for name in state.main if pickling.uses_dill() else ():
        getattr(sys.modules[MAIN], name)


def _load_into_main(numbers: Mapping[str, int], rebuilder: Rebuilder, name: str) -> object:
    if name not in numbers:
        raise AttributeError(f"The script's {name!r} was not sent to the workers.")
    value = vars(sys.modules[MAIN])[name] = rebuilder.value(numbers[name], name)
    return value


def _build_modules(modules: Mapping[str, ModuleState]) -> None:
    for name, state in modules.items():
        if state.file is None and (state.is_certain or name not in sys.modules):
            module = sys.modules[name] = types.ModuleType(name)
            module.__path__ = []  # It may be a package.


def _keep_hashed(
    hashed: HashedGlobals, modules: Mapping[str, ModuleState], rebuilder: Rebuilder
) -> None:
    with tolerating("the values that were built with hash()"):
        for module, names in hashed.take():
            rebuilder.keep_own(module, modules[module.__name__].attributes, names)


def _update_module(name: str, state: ModuleState, rebuilder: Rebuilder) -> None:
    module = sys.modules[name]
    own_file = namespace(module).get("__file__")
    if state.file and own_file:
        rebuilder.counterparts.add_file(state.file, own_file)
    with tolerating(f"the module {name}"):
        rebuilder.update(module, state.attributes, name)
    for number, attributes in state.classes:
        if is_class(kind := rebuilder.value(number, name)):
            with tolerating(f"the class {kind.__qualname__}"):
                rebuilder.update(kind, attributes, f"{name}.{kind.__qualname__}")


def _write_setting(name: str, number: int, rebuilder: Rebuilder) -> None:
    setting = SETTINGS[name]
    with tolerating(name):  # A node may have another version of the library.
        setting.write(importlib.import_module(setting.module), rebuilder.value(number, name))


def _patch(place: PatchSite, attributes: Attributes, rebuilder: Rebuilder) -> None:
    try:
        holder = rebuilder.imported(Named(place.module, place.holder))
    except AttributeError:  # The library made it on demand in the driver.
        return
    if not (is_class(holder) and is_immutable(holder)):
        with tolerating(".".join(filter(None, place))):
            rebuilder.update(holder, attributes, ".".join(filter(None, place[:2])))
