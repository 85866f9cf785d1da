"""YAML text to plain values, strictly, with the line of every key."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import yaml

from ptyrecon.messages import InputError

MAX_BYTES = 2**18
MAX_DEPTH = 32
MAX_VALUES = 50_000

_TAG = "tag:yaml.org,2002:"


@dataclass(frozen=True)
class Document:
    tree: Any
    lines: dict[str, int]  # by dotted key


def _problem(text: str, mark: yaml.Mark) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    """Reads numbers as people mean them: YAML 1.1 takes 1e-3 for text, 010 for 8 and 1:30 for 90."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, form) for tag, form in forms if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
        for first, forms in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    depth = 0

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        # The scanner looks ahead of the composer, at a cost that is quadratic in the depth.
        if self.flow_level > MAX_DEPTH:
            raise _problem(f"nested deeper than the limit of {MAX_DEPTH} levels", self.get_mark())
        super().fetch_flow_collection_start(token_class)

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _problem(f"nested deeper than the limit of {MAX_DEPTH} levels", self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


_Loader.add_implicit_resolver(_TAG + "int", re.compile(r"[-+]?[0-9][0-9_]{0,30}$"), list("-+0123456789"))
_Loader.add_implicit_resolver(
    _TAG + "float", re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?$"), list("-+.0123456789")
)
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", "")))


def _index_lines(root: yaml.Node) -> dict[str, int]:
    """Walk the document with its anchors expanded, refusing repeated keys and runaway expansion."""
    lines: dict[str, int] = {}
    pending = [(root, "", 0)]
    for _ in range(MAX_VALUES):
        if not pending:
            return lines
        node, prefix, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise _problem(f"anchors nest deeper than the limit of {MAX_DEPTH} levels", node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            pending += [(item, f"{prefix}{i}.", depth + 1) for i, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            seen: dict[Hashable, int] = {}
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _problem("a key must be a plain name", key.start_mark)
                if key.value in seen:
                    repeat = f"'{key.value}' was already given on line {seen[key.value]}. Keep one"
                    raise _problem(repeat, key.start_mark)
                seen[key.value] = key.start_mark.line + 1
                lines.setdefault(prefix + key.value, seen[key.value])
                pending.append((value, prefix if key.value == "<<" else f"{prefix}{key.value}.", depth + 1))
    raise _problem(f"it expands to more than the limit of {MAX_VALUES} values", root.start_mark)


def _explain(error: yaml.MarkedYAMLError) -> str:
    if "\\t" in (error.problem or ""):
        return "YAML does not allow a tab here. Use spaces"
    return ", ".join(part for part in (error.context, error.problem) if part)


def parse_yaml(text: bytes | str, origin: str) -> Document:
    if len(text) > MAX_BYTES:
        raise InputError(f"{origin} is larger than the limit of {MAX_BYTES // 1024} KiB. Is it a design?")
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return Document(None, {})
        lines = _index_lines(root)
        return Document(loader.construct_document(root), lines)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {_explain(error)}.") from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{origin} is not UTF-8 text (at byte {error.position}). Save the design as UTF-8."
        ) from None
    except (ValueError, LookupError, AttributeError, TypeError, ArithmeticError) as error:
        raise InputError(f"{origin}: a value does not fit its !! tag ({error}). Remove the tag.") from None
