"""What the names of a table's columns say of their axes and units."""

import re
from collections.abc import Sequence

from ptyrecon.design.units import LENGTH, Dimension

MAX_NAME_WORDS = 3  # more are a sentence
_PREFIXES = "pos|position|pp|p|sam|samp|sample|scan|motor|mot|stage|piezo|enc|encoder"
_AXIS_WORDS = {
    "x": re.compile(rf"({_PREFIXES})?(x|h|hor|horz|horiz|horizontal)({_PREFIXES}|coord)?|cols?|columns?"),
    "y": re.compile(rf"({_PREFIXES})?(y|v|ver|vert|vertical)({_PREFIXES}|coord)?|rows?"),
}
_BRACKETED = re.compile(r"[(\[]\s*([^()\[\]]*?)\s*[)\]]")
_SCALED_UNIT = re.compile(r"[(\[][^()\[\]]*\d[^()\[\]]*[)\]]\s*$")  # such as (10 nm)
_X_THEN_Y = re.compile(r"(?<![\w-])x[\s,;/]+y(?![\w-])", re.IGNORECASE)
_PIXELS = ("px", "pix", "pixel", "pixels")


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _named_axis(name: str) -> str | None:
    # What is in brackets is a unit, and so is the px of y_px.
    parts = words(_BRACKETED.sub("", name) if words(_BRACKETED.sub("", name)) else name)
    parts = parts[:-1] if len(parts) > 1 and parts[-1] in _PIXELS else parts
    found = [axis for axis, pattern in _AXIS_WORDS.items() if any(map(pattern.fullmatch, parts))]
    return found[0] if len(found) == 1 else None


def _where_x_is_y(first: str, second: str) -> int | None:
    """The one place at which two names differ, if the first has an x there and the second a y."""
    pairs = list(zip(first.lower(), second.lower(), strict=False))
    differences = [index for index, pair in enumerate(pairs) if pair[0] != pair[1]]
    is_twin = len(first) == len(second) and [pairs[index] for index in differences] == [("x", "y")]
    return differences[0] if is_twin else None


def axes_of(names: Sequence[str]) -> list[str | None]:
    """Also of names such as ssx and ssy, which only tell as a pair."""
    axes = [_named_axis(name) for name in names]
    with_x, with_y = ([index for index, name in enumerate(names) if axis in name.lower()] for axis in "xy")
    if "x" not in axes or "y" not in axes:
        for x_index in with_x:
            for y_index in with_y:
                if _where_x_is_y(names[x_index], names[y_index]) is not None:
                    axes[x_index] = "x"
                    axes[y_index] = "y"
    return axes


def lists_x_then_y(remark: str) -> bool:
    return bool(_X_THEN_Y.search(_BRACKETED.sub("", remark)))


def known_unit(dimension: Dimension, text: str) -> str | None:
    try:
        return dimension.unit(text)
    except ValueError:
        return None


def unit_named(text: str) -> str | None:
    return "px" if text.lower() in _PIXELS else known_unit(LENGTH, text)


def unit_of(name: str) -> str | None:
    parts = words(name)
    if not parts or _SCALED_UNIT.search(name):
        return None
    if parts[-1] == "a":  # which is more often a label than ångström
        return "Å" if re.search(r"[(\[/]\s*A\W*$", name) else None
    joined = re.fullmatch(r".*[xy](mm|um|µm|μm|nm|pm|px)", parts[-1])
    return (unit_named(parts[-1]) if len(parts) > 1 else None) or (unit_named(joined[1]) if joined else None)


def unknown_unit(name: str) -> str | None:
    """What a name has in brackets, if that is no length."""
    match = _BRACKETED.search(name)
    return match[1] if match and match[1] and not unit_of(name) else None
