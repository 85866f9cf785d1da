"""Designs, as Python programs load them."""

import json
import os
from collections.abc import Mapping
from typing import Any

from ptyrecon.design import loading

# A design's path or name, or its keys.
DesignSource = str | os.PathLike[str] | Mapping[str, Any]


def as_yaml(value: Any) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, Mapping):
            return dict(other)
        return other.tolist() if hasattr(other, "tolist") else os.fspath(other)

    return json.dumps(value, default=plain, ensure_ascii=False)


class Design:
    """A design that has been checked. Get one from `load_design`."""

    def __init__(self, source: DesignSource, overrides: loading.Overrides) -> None:
        if isinstance(source, Mapping):
            self._loaded = loading.load_text(as_yaml(source), "design", overrides)
        else:
            self._loaded = loading.load_design(os.fspath(source), overrides)

    @property
    def name(self) -> str:
        return self._loaded.name

    def to_dict(self) -> dict[str, Any]:
        """Every key, with all layers and defaults applied and absolute paths."""
        return self._loaded.design.as_written()


def load_design(
    design: DesignSource, *, facility: str = "local", overrides: Mapping[str, Any] | None = None
) -> Design:
    """Check a design, given by path or name or as a mapping. `overrides` has dotted keys, like --set."""
    assignments = tuple(f"{key}={as_yaml(value)}" for key, value in (overrides or {}).items())
    return Design(design, loading.Overrides(facility, assignments))
