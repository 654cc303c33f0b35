"""Feeds an edge's records through its readers, and the steps fused after them."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import CO_VARARGS
from types import FunctionType

from cybertron_transforms.analysis import beam_steps, shuffles
from cybertron_transforms.analysis.bindings import value_of
from cybertron_transforms.analysis.calls import Interpreter
from cybertron_transforms.analysis.conditions import ALWAYS
from cybertron_transforms.analysis.frames import Arguments
from cybertron_transforms.analysis.operations import collect, item, iterate, truth, unpack
from cybertron_transforms.analysis.terms import Ref, Term
from cybertron_transforms.analysis.tracker import TAKES_IT, Place, RefusalError, Use
from cybertron_transforms.analysis.values import (
    UNKNOWN,
    Copy,
    Table,
    Tagged,
    Tuple,
    Value,
    const,
    is_tracked,
    live,
)
from cybertron_transforms.compat import dofns
from cybertron_transforms.readers import Combiner, OpaqueReader, Reader, Shuffle, Step, steps_among
from cybertron_transforms.usercode.constants import is_constant
from cybertron_transforms.usercode.guards import Guards, StepObjects
from cybertron_transforms.usercode.resolver import Resolver
from cybertron_transforms.usercode.wrappers import CallStyle, UserFunction, user_function

MAX_RUNS = 24


@dataclass(frozen=True)
class Findings:
    records: list[Term]  # One, or one for each side of a CoGroupByKey.
    uses: list[Use]
    classes: list[type]
    guards: Guards
    carriers: list[str]
    forwards: list[str]
    writer: str  # Code that may rebind any name, if that kept the analysis from following one.


class UnanalysableError(Exception):
    def __init__(self, why: str, place: Place) -> None:
        super().__init__(why)
        self.place = place


def find_uses(
    readers: Sequence[Reader],
    grouped: bool,
    keyed: bool,
    classes: Iterable[type],
    resolver: Resolver,
) -> Findings:
    feeder = Feeder(Interpreter(classes, resolver), keyed)
    tracker = feeder.tracker
    try:
        for _ in range(MAX_RUNS):
            tracker.start_run()
            resolver.start_run()
            records = feeder.feed_edge(readers, grouped)
            likely = feeder.run.classes.likely()
            whole = {use.term for use in tracker.uses if use.whole and use.condition == ALWAYS}
            if not whole.issuperset(records):  # Or else it is not worth loading the other steps.
                take_in_all(resolver, readers, likely)
            if tracker.settled and resolver.answers_stand():
                uses, carriers = list(tracker.uses), list(feeder.carriers)
                guards, forwards = resolver.guards(), list(feeder.forwards)
                return Findings(
                    records, uses, likely, guards, carriers, forwards, resolver.hindrance
                )
    except RefusalError as refusal:
        raise UnanalysableError(str(refusal), tracker.place) from None
    raise UnanalysableError("the analysis did not settle", Place("the consumer"))


def take_in_all(resolver: Resolver, readers: Sequence[Reader], classes: Iterable[type]) -> None:
    """Any step that runs with the analysed code may rebind its names, or read its variables."""
    for step in steps_among(readers):
        resolver.add_step(step.label, step.objects)
    resolver.add_record_classes(classes)
    if reader := resolver.reach.frame_reader:
        raise UnanalysableError("it can read any local variable", Place(reader))


class Feeder:
    def __init__(self, run: Interpreter, keyed: bool) -> None:
        self.run = run
        self._keyed = keyed
        self.tracker = run.tracker
        self.carriers: dict[str, None] = {}
        self.forwards: dict[str, None] = {}

    def feed_edge(self, readers: Sequence[Reader], grouped: bool) -> list[Term]:
        only = readers[0] if len(readers) == 1 and type(readers[0]) is Step else None
        callee = user_function(only.dofn) if grouped and only else None
        if only and callee and (tags := dofns.collected_tags(callee.function)):
            records = [Term("record", None, (tag,)) for tag in tags]
            for record in records:
                collect(self.tracker, ("side", record), self._group(record))
            sides = Table(tuple((record.args[0], ("side", record)) for record in records), "sides")
            self._emit(only, Tuple((UNKNOWN, sides)), ())
            return records
        record = Term("record")
        element = Tuple((UNKNOWN, self._group(record))) if grouped else self._one(record)
        self._feed(readers, Tuple((UNKNOWN, element)) if self._keyed else element, ())
        return [record]

    def _one(self, record: Term) -> Ref:
        return Ref(record, (self.tracker.new_binder(),))

    def _group(self, record: Term) -> Value:
        return collect(self.tracker, ("group", record), self._one(record))

    def _feed(self, readers: Sequence[Reader], element: Value, path: tuple[int, ...]) -> None:
        for index, reader in enumerate(readers):
            outer, self.tracker.place = (
                self.tracker.place,
                Place(reader.label + TAKES_IT),
            )
            if isinstance(reader, Combiner):
                self._combine(reader, element, (*path, index))
            elif isinstance(reader, Shuffle):
                self.forward(reader, element)
            elif isinstance(reader, OpaqueReader) or beam_steps.sees_more_than_its_argument(
                reader.dofn, has_plain_key=self._keyed and not path
            ):
                self.tracker.escape(element)
            else:
                self._process(reader, element, (*path, index))
            self.tracker.place = outer

    def forward(self, shuffle: Shuffle, element: Value) -> None:
        if is_tracked(element):
            self.forwards[shuffle.label] = None
            shuffles.send(self.tracker, shuffle, element)

    def check_for_wrappers(self, output: Ref) -> None:
        """Beam looks at each output's type, to see whether it has a tag or a timestamp."""
        self.tracker.derive(output, "type", "")

    def _combine(self, step: Combiner, element: Value, path: tuple[int, ...]) -> None:
        """The accumulator is unknown, so whatever is put in it is wholly used."""
        tracker, resolver = self.tracker, self.run.resolver
        resolver.enter_step(step.label, step.objects)
        key, value = unpack(tracker, element, 2)
        tracker.escape(key)
        inputs = {"add_input": value}
        if dofns.overrides_add_inputs(step.dofn):
            inputs["add_inputs"] = collect(tracker, ("inputs", step.label, path), value)
        for name, given in inputs.items():
            method = value_of(resolver.attribute(step.dofn, name))
            site = (step.label, path, name)
            tracker.escape(self.run.call(method, Arguments([UNKNOWN, given]), site))

    def _process(self, step: Step, element: Value, path: tuple[int, ...]) -> None:
        tracker, site = self.tracker, (step.label, path)
        objects = step.objects
        self.run.resolver.enter_step(step.label, objects)
        if callee := user_function(step.dofn):
            self.run.resolver.guard_callee(step.dofn)
        style = callee.style if callee else CallStyle.FLAT_MAP
        extra = Arguments([], is_open=True)
        if beam_steps.passes_arguments_as_given(step.dofn):
            extra = self._arguments(objects, callee)

        self.run.predicate = callee and style is CallStyle.FILTER and callee.function
        if callee and callee.unpacks:
            result = tracker.each_option(
                element, lambda e: self._call_spread(callee, e, extra, site)
            )
        else:
            function = (
                live(callee.function)
                if callee
                else value_of(self.run.resolver.process_method(step.dofn))
            )
            arguments = Arguments([element, *extra.positional], extra.keywords, extra.is_open)
            result = self.run.call(function, arguments, site)

        if style is CallStyle.FILTER:
            with tracker.assuming(truth(tracker, result)[0]):
                self._emit(step, element, path)
        elif style is CallStyle.FLAT_MAP:
            self._emit(step, tracker.each_option(result, self._flattened), path)
        else:
            self._emit(step, result, path)

    def _arguments(self, step: StepObjects, callee: UserFunction | None) -> Arguments:
        """What the step passes after the element. Lists count if it is plain who gets them."""
        function = callee.function if callee else getattr(step.dofn.process, "__func__", None)
        names: Sequence[str] = ()
        by_keyword: Sequence[str] = ()
        if type(function) is FunctionType:
            code = function.__code__
            self.run.resolver.reach.add(function)
            by_keyword = code.co_varnames[
                code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount
            ]
            if not (callee and callee.unpacks):
                names = code.co_varnames[1 if callee else 2 : code.co_argcount]

        def given(value: object, place: str, parameter: str | None) -> Value:
            if parameter is None or is_constant(value):
                return const(value)
            return value_of(self.run.resolver.argument(step, place, parameter))

        return Arguments(
            [
                given(one, str(i), names[i] if i < len(names) else None)
                for i, one in enumerate(step.args)
            ],
            {
                key: given(one, key, key if key in by_keyword else None)
                for key, one in step.kwargs.items()
            },
        )

    def _flattened(self, result: Value) -> Value:
        if isinstance(result, Table | Copy):
            return self.tracker.escape(result)  # Beam may refuse a dict, and print it.
        return iterate(self.tracker, result)

    def _call_spread(
        self, callee: UserFunction, element: Value, extra: Arguments, site: Hashable
    ) -> Value:
        function = callee.function
        if isinstance(element, Tuple):
            if (restored := dofns.restored_tags(function)) and len(element.items) == 2:
                return Tuple((element.items[0], self._retagged(element.items[1], *restored, site)))
            if element.doubtful:
                return self.run.call(
                    live(function), Arguments([*element.items], is_open=True), site
                )
            items = list(element.items)
        elif (count := _exact_arity(function)) is not None and not extra.values():
            items = unpack(self.tracker, element, count)
        else:
            return self.tracker.escape(element)
        arguments = Arguments([*items, *extra.positional], extra.keywords, extra.is_open)
        return self.run.call(live(function), arguments, site)

    def _retagged(
        self, sides: Value, tags: Sequence[Hashable], as_dict: bool, site: Hashable
    ) -> Value:
        groups = [item(self.tracker, sides, const(str(index))) for index in range(len(tags))]
        if not as_dict:
            return Tuple(tuple(groups))
        for index, group in enumerate(groups):
            self.tracker.put((site, index), group)
        return Table(tuple((tag, (site, index)) for index, tag in enumerate(tags)), site)

    def _emit(self, step: Step, output: Value, path: tuple[int, ...]) -> None:
        def route(value: Value, tag: str | None = None) -> Value:
            if not is_tracked(value):
                return UNKNOWN
            if isinstance(value, Tagged) and value.tag is None:
                if step.windows_read_values:
                    return self.tracker.escape(value)
                value = value.value
            elif isinstance(value, Tagged) and tag is None:
                return self.tracker.each_option(value.value, partial(route, tag=value.tag))
            elif isinstance(value, Ref) and value.term.is_field:
                self.check_for_wrappers(value)
            readers = step.outputs.get(tag, [OpaqueReader(f"the output of {step.label}")])
            self._feed(readers, value, path)
            self.carriers[step.label] = None
            return UNKNOWN

        self.tracker.each_option(output, route)


def _exact_arity(function: object) -> int | None:
    if type(function) is not FunctionType or function.__defaults__:
        return None
    code = function.__code__
    return None if code.co_flags & CO_VARARGS else code.co_argcount
