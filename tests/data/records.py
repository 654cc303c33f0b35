"""Records as plain Python, and back."""

import pyarrow as pa

from onyx_runtime.data.frames import Records, to_list


def records_of(keys, values, contexts=()):
    return Records(*(pa.array(list(part), pa.binary()) for part in (keys, values, contexts)))


def rows_of(records):
    """A (key, value, context) for each record, with None for what the edge does not carry."""
    keys, values, contexts = map(to_list, records.with_every_context())
    absent = [None] * len(values)
    return list(zip(keys or absent, values, contexts or absent, strict=True))
