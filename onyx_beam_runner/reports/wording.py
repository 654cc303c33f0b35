"""Numbers as people read them."""

from collections.abc import Sequence


def size(count: float) -> str:
    return _scaled(count, (" B", " kB", " MB", " GB", " TB", " PB"))


def rounded(count: float) -> str:
    return _scaled(count, ("", "k", "M", "G", "T"))


def duration(seconds: float) -> str:
    if seconds <= 0:
        return "0 s"
    if seconds < 0.9995:
        return _scaled(seconds * 1e9, (" ns", " µs", " ms"))
    return f"{seconds:.1f} s" if seconds < 59.5 else whole_duration(seconds)


def whole_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"
    return f"{minutes // 60} h {minutes % 60:02} min"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Sequence[str], most: int = 3) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"


def _scaled(value: float, units: Sequence[str]) -> str:
    power = 0
    while value >= 999.5 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    return f"{value:.{int(power > 0 and value < 99.95)}f}{units[power]}"
