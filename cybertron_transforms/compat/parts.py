"""The parts that Beam's coders, type hints and tagged outputs hold."""

from typing import Any

from apache_beam import coders, pvalue
from apache_beam.internal import pickler
from apache_beam.typehints import typehints

from cybertron_transforms.compat.probes import probe


def inner_coders(coder: coders.Coder) -> list[coders.Coder]:
    """The coders among its attributes, in order."""
    held = (found if isinstance(found, list | tuple) else [found] for found in vars(coder).values())
    return [part for parts in held for part in parts if isinstance(part, coders.Coder)]


def inner_hints(hint: typehints.TypeConstraint) -> list[Any]:
    return list(hint._inner_types())


def tagged_collections(outputs: pvalue.DoOutputsTuple) -> list[pvalue.PCollection]:
    return list(getattr(outputs, "_pcolls", {}).values())


def copied_as_a_step(dofn: Any) -> Any:
    """What a worker would get for this DoFn."""
    return pickler.loads(pickler.dumps(dofn))


@probe("how coders, type hints or tagged outputs hold their parts")
def nested_parts() -> bool:
    text, number = coders.StrUtf8Coder(), coders.VarIntCoder()
    return (
        inner_coders(coders.MapCoder(text, number)) == [text, number]
        and inner_coders(coders.TupleCoder([text, number])) == [text, number]
        and inner_coders(coders.NullableCoder(text)) == [text]
        and inner_hints(typehints.List[int]) == [int]
        and pvalue.DoOutputsTuple(None, None, (), None)._pcolls == {}
        and copied_as_a_step([1]) == [1]
    )
