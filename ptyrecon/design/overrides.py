"""Merging of design trees, and `--set`."""

from collections.abc import Iterator
from typing import Any

from ptyrecon.design.document import MAX_DEPTH, parse_yaml
from ptyrecon.messages import InputError


def merged(earlier: Any, later: Any) -> Any:
    """Merge mappings in depth; anything else is replaced. Anchored values come out as separate copies."""
    if isinstance(later, list):
        return [merged(None, item) for item in later]
    if not isinstance(later, dict):
        return later
    result = {key: merged(None, value) for key, value in earlier.items()} if isinstance(earlier, dict) else {}
    return result | {key: merged(result.get(key), value) for key, value in later.items()}


def without_empty_values(tree: Any) -> Any:
    """Drop keys set to null, so that they take their defaults."""
    if isinstance(tree, list):
        return [without_empty_values(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    # The stray keys that {lr: 0,5} and {modes:3} leave have no value either, and must be refused.
    return {
        key: without_empty_values(value)
        for key, value in tree.items()
        if value is not None or not str(key).isidentifier()
    }


def parse_assignment(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    parts = key.strip().split(".")
    if not equals or not all(parts) or len(parts) > MAX_DEPTH:
        raise InputError(f"--set {assignment}: expected key.path=value, such as model.probe.modes=3.")
    return key.strip(), parse_yaml(text, f"--set {key}").tree


def assign(tree: dict[str, Any], key: str, value: Any) -> None:
    """Merge `value` in at a dotted key, in which a number indexes a list."""
    parts = key.split(".")
    holder: Any = tree
    for depth, part in enumerate(parts):
        index: Any = part
        if isinstance(holder, list):
            if not (part.isdecimal() and len(part) < 10 and int(part) < len(holder)):
                raise InputError(
                    f"--set {key}: {'.'.join(parts[:depth])} is a list of {len(holder)}, "
                    f"so '{part}' must be a number from 0 to {len(holder) - 1}."
                )
            index = int(part)
        current = holder[index] if isinstance(holder, list) else holder.get(index)
        if depth == len(parts) - 1:
            holder[index] = merged(current, value)
        elif not isinstance(current, dict | list):
            if parts[depth + 1].isdecimal():
                raise InputError(
                    f"--set {key}: {'.'.join(parts[: depth + 1])} is not a list. Set its whole value."
                )
            holder[index] = {}
        holder = holder[index]


def flattened(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys and their values."""
    if isinstance(tree, dict) or (isinstance(tree, list) and tree and isinstance(tree[0], dict)):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from flattened(value, f"{prefix}{key}.")
    else:
        yield prefix[:-1], tree
