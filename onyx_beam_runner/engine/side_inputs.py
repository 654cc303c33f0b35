"""Side-input views: read on first use, and kept for as long as their step is."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from apache_beam.pvalue import SideInputData

from onyx_beam_runner.compat.dofns import is_global_mapping
from onyx_beam_runner.engine.edges.wire import Wire
from onyx_beam_runner.engine.group_uses.steps import GroupForm
from onyx_beam_runner.engine.group_uses.values import GROUP, MULTIMAP, Value
from onyx_beam_runner.engine.views.changed_groups import ChangedGroups
from onyx_beam_runner.engine.views.decoded_groups import DecodedGroups, fresh_values
from onyx_beam_runner.engine.views.sharing import SharedGroups, SharedView, SideInputShelf
from onyx_beam_runner.model.encodings import Consumption
from onyx_runtime.data.group_table import GroupTable
from onyx_runtime.data.record_cache import RecordCache
from onyx_runtime.executor.engine import Task

_LEAST_SHARED_BYTES = 256 << 10  # For less, following the code of steps costs more than a copy.


class SideInput:
    """The views of one side input, indexed by the main element's window."""

    _task: Task
    # Its step sets these: how often it reads such a view, and its pickled `view_fn`.
    count_reads: Callable[[Value], int]
    view_kind: bytes

    def __init__(
        self,
        data: SideInputData,
        wire: Wire,
        positions: Sequence[int],
        is_cached: bool,
        shelf: SideInputShelf,
    ) -> None:
        self._data, self._wire, self._positions, self._shelf = data, wire, positions, shelf
        self._is_cached = is_cached
        self._is_iterable = False  # Whether a view is the very group that `view_fn` is given.
        self._borrowed: list[SharedView] = []
        self._table: GroupTable | None = None
        self._groups: DecodedGroups | None = None
        self._views: dict[Any, Any] = {}

    def start(self, task: Task) -> None:
        self._task = task
        if not self._is_cached:
            self._table, self._groups, self._views = None, None, {}

    def is_globally_windowed(self) -> bool:
        """If true, Beam keeps the view for good. So it is false for one that is not cached."""
        return self._is_cached and is_global_mapping(self._data.window_mapping_fn)

    def __getitem__(self, main_window: object) -> Any:
        window = self._data.window_mapping_fn(main_window)
        if window not in self._views:
            if self._is_iterable:
                self._views.clear()  # Or else no window's group could ever leave memory.
            self._views[window] = self._view(self._wire.window_suffix(window))
        return self._views[window]

    def _view(self, suffix: bytes) -> Any:
        if self._wire.consumption is Consumption.MULTIMAP_VIEW:
            return self._data.view_fn(_MultiMap(self._multimap_groups(), self._wire, suffix))
        if self._is_iterable:
            return self._own_view(suffix)
        name = self._name(), self.view_kind, suffix
        if shared := self._shelf.views.get(name):
            [view] = self._borrow(shared) or [self._own_view(suffix)]
        else:
            view = self._own_view(suffix)
            if self._may_lend(view) and (lent := self._borrow(SharedView(view))):
                self._shelf.views[name], [view] = self._borrowed[-1], lent
        if is_global_mapping(self._data.window_mapping_fn) and not self._groups:
            self._table = None  # Its only view has been built.
        return view

    def _multimap_groups(self) -> DecodedGroups:
        if self._groups is None:
            shared = self._shelf.views.get(self._name())
            if shared and (lent := self._borrow(shared)):
                [self._groups] = lent
            else:
                groups = self._decoded(MULTIMAP)
                if not shared:  # Or else only what this step looks up is held twice.
                    groups.load_all()
                if not shared and self._may_lend(groups) and self._borrow(SharedGroups(groups)):
                    self._shelf.views[self._name()] = self._borrowed[-1]
        return self._decoded(MULTIMAP)

    def _may_lend(self, view: Any) -> bool:
        # An iterable is shared only as a list, and not if each window's may have to leave memory.
        if self._is_iterable and not (type(view) is list and self.is_globally_windowed()):
            return False
        is_wanted = self._shelf.has_other_readers(self._task.stage, self._positions[0])
        return self._is_cached and is_wanted and self._loaded().size > _LEAST_SHARED_BYTES

    def _borrow(self, shared: SharedView) -> list[Any]:
        if lent := shared.lend(self.count_reads):
            self._borrowed.append(shared)
        return lent

    def _own_view(self, suffix: bytes) -> Any:
        if not self._is_iterable:
            values = fresh_values(self._loaded(), suffix, self._wire)
            if (view := self._data.view_fn(values)) is not values:  # It was built in one pass.
                return view
            self._is_iterable = True
        groups = self._decoded(GROUP)
        return groups.load(suffix) if (found := groups.cached.get(suffix)) is None else found

    def _decoded(self, view: Value) -> DecodedGroups:
        if self._groups is None:
            pool, scratch = self._task.pool, self._task.scratch
            form = GroupForm(partial(self.count_reads, view), scratch, RecordCache(scratch, pool))
            self._groups = DecodedGroups(
                self._loaded(), self._wire, pool, form, ChangedGroups(scratch)
            )
        return self._groups

    def _loaded(self) -> GroupTable:
        self._table = self._table or self._shelf.tables.get(self._name())
        if self._table is None:
            task = self._task
            frames = (records for position in self._positions for records in task.read(position))
            self._table = GroupTable(frames, task.pool, task.scratch)
            if self._is_cached:
                self._shelf.tables[self._name()] = self._table
        return self._table

    def _name(self) -> Hashable:
        return tuple(self._task.input_ids[position] for position in self._positions)


class _MultiMap:
    def __init__(self, groups: DecodedGroups, wire: Wire, suffix: bytes) -> None:
        self._groups, self._cached = groups, groups.cached
        self._encode, self._suffix = wire.keys.encode, suffix

    def __getitem__(self, key: object) -> Sequence[Any]:
        encoded = self._encode(key) + self._suffix
        if (values := self._cached.get(encoded)) is not None:
            return values
        return [] if self._groups.is_complete else self._groups.load(encoded)

    # Or Python would iterate, and answer `in`, by asking for 0, 1, 2 and so on for ever.
    __iter__ = None
