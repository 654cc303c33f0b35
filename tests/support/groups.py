"""Telling whether a group is read from disk."""


def is_lazy(values):
    """Goes by the iterator, since a consumer that asks for the group's type is given a list."""
    return type(iter(values)) is not type(iter([]))
