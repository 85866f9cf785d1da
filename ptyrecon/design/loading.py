"""Builds the design of a run from its layers: facility, file, facility_conf, --set and flags."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

from ptyrecon.design.document import MAX_BYTES, Document, parse_yaml
from ptyrecon.design.overrides import assign, merged, parse_assignment, without_empty_values
from ptyrecon.design.paths import design_name, expand, find_design, find_typed_file, map_paths, named_files
from ptyrecon.design.pins import chosen_keys, is_pinned
from ptyrecon.design.schema import AUTO_KEYS, DesignValues
from ptyrecon.design.validation import idle_keys, refuse_unknown_keys, validate
from ptyrecon.messages import InputError, RunWarning, suggest

_DEFAULTS: dict[str, Any] = {"train_conf": {"stages": [{}]}}
_OF_MICROSCOPE = (
    "defocus_m",
    "position_axes",
    "scan_rotation_deg",
    "led_shift_m",
    "distance_m",
    "numerical_aperture",
)
_HAS_GPUS = "has_gpus"  # a fact of a shipped facility, and no key of a design


@dataclass(frozen=True)
class Overrides:
    """What the command line changes in a design."""

    facility: str = "local"
    assignments: tuple[str, ...] = ()
    data_name: str | None = None
    epochs: int | None = None
    frames_per_epoch: int | None = None
    search: bool = False
    live: bool = False


@dataclass
class Origins:
    """Where each key was given, for messages."""

    path: Path
    places: dict[str, str] = field(default_factory=dict)  # by dotted key

    def note(self, key: str, place: str, value: Any) -> None:
        if isinstance(value, dict):  # merged in depth, so its siblings keep their places
            for inner, inner_value in value.items():
                self.note(f"{key}.{inner}", place, inner_value)
            return
        self.places = {old: at for old, at in self.places.items() if not old.startswith(key + ".")}
        self.places[key] = place
        for parent in accumulate(key.split("."), "{}.{}".format):
            self.places.setdefault(parent, place)

    def _place(self, key: str) -> str:
        while key and key not in self.places:
            key = key.rpartition(".")[0]
        return self.places.get(key, "")

    def is_typed(self, key: str) -> bool:
        """Whether the key came from the command line."""
        return self._place(key).startswith(", with")

    @contextmanager
    def cited(self) -> Iterator[None]:
        """Put the file, line and key in front of any refusal that blames a key."""
        try:
            yield
        except InputError as error:
            if error.key is None:
                raise
            raise InputError(f"{self.path}{self._place(error.key)}: {error.key}: {error}") from None


@dataclass(frozen=True)
class LoadedDesign:
    design: DesignValues  # with absolute paths, and every stage complete
    facility: str
    origins: Origins
    warnings: tuple[RunWarning, ...]
    chosen: tuple[str, ...] = ()  # the keys by which its author chose a model or a way to train

    def may_change(self, name: str) -> bool:
        """Whether the run is free to change this, one of `HOLDING_KEYS`."""
        return self.design.search is not False and not is_pinned(
            name, (*self.chosen, *(self.design.pin or ()))
        )

    @property
    def name(self) -> str:
        return design_name(self.origins.path)

    @property
    def facility_has_gpus(self) -> bool:
        return shipped_facilities().get(self.facility, {}).get(_HAS_GPUS, False)

    @property
    def input_files(self) -> dict[str, Path]:
        """By their keys."""
        return named_files(self.design.as_written())

    def correctable(self) -> set[str]:
        """What the frames may correct before any fit, by the names in a summary."""
        data = self.design.data
        has_dm = any(stage.engine == "dm" for stage in self.design.train_conf.stages)
        is_open = {
            "saturation": data and data.saturation is None and not has_dm,
            "stored_as": data and data.stored_as is None,
            "dark": data and data.dark is None,
            "gain": data,
            "read_noise": data and data.read_noise is None,
            "angular_pixel_rad": data,
        }
        names = {name for name in is_open if is_open[name] and self.may_change(name.removesuffix("_rad"))}
        if self.design.geometry.propagation != "fourier":
            return names
        is_free = self.may_change("geometry") or self.design.finds_orientation
        return names | {"gain", *(_OF_MICROSCOPE if is_free else ())}

    def with_found(self, values: Mapping[str, Any]) -> "LoadedDesign":
        """With values, named as in a summary, in the place of `auto` and of what the frames may correct."""
        tree = self.design.as_written()
        corrected = as_keys({name: values[name] for name in self.correctable() & set(values)})
        if "geometry.angular_pixel" in corrected:
            corrected |= dict.fromkeys(
                f"geometry.{key}" for key in ("distance", "detector_pixel", "object_pixel")
            )
        for key, value in (found_keys(self.design, values) | corrected).items():
            assign(tree, key, value)
        return replace(self, design=validate(tree))


def as_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Values that a summary names, as a design writes them."""
    units = {"scan_rotation_deg": "deg", "defocus_m": "m", "distance_m": "m", "angular_pixel_rad": "rad"}
    written = {name: f"{value} {units[name]}" if name in units else value for name, value in values.items()}
    if "led_shift_m" in values:
        written["led_shift_m"] = [f"{each} m" for each in values["led_shift_m"]]
    if "defocus_yx_m" in values:
        written["defocus_m"] = [f"{each} m" for each in values["defocus_yx_m"]]
    return {key: written[name] for name, key in AUTO_KEYS.items() if name in written}


def found_keys(design: DesignValues, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of them that the design leaves to `auto`."""
    return {key: value for key, value in as_keys(values).items() if key in design.autos().values()}


def shipped_facilities() -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_name("facilities.yaml").read_bytes())


def _read(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            document = parse_yaml(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"cannot read the design {path}: {error.strerror}.") from None
    if not isinstance(document.tree, dict):
        found = "is empty" if document.tree is None else "holds no keys"
        raise InputError(f"{path}, line 1: the design {found}. It needs at least data: {{file: ...}}.")
    return document


def _facility_layers(tree: dict[str, Any], name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Take facility_conf out of the tree; return the shipped and the design's own entry for `name`."""
    own = tree.pop("facility_conf", None) or {}
    if not isinstance(own, dict) or not all(isinstance(entry, dict | None) for entry in own.values()):
        raise InputError("expected facility names, each with its keys below it.", "facility_conf")
    for facility, entry in own.items():
        refuse_unknown_keys(without_empty_values(entry or {}), f"facility_conf.{facility}.")
    shipped = shipped_facilities()
    by_lower_case = {str(facility).lower(): entry for facility, entry in own.items()}
    if name.lower() not in shipped | by_lower_case:
        raise InputError(
            f"there is no facility '{name}'. {suggest(name, shipped | by_lower_case)} "
            "A new one needs an entry under facility_conf in the design."
        )
    design_keys = {key: value for key, value in shipped.get(name.lower(), {}).items() if key != _HAS_GPUS}
    return design_keys, by_lower_case.get(name.lower()) or {}


def _layered(document: Document, overrides: Overrides, origins: Origins) -> dict[str, Any]:
    own = merged(None, {key: value for key, value in document.tree.items() if key != "Defaults"})
    assignments = [parse_assignment(text) for text in overrides.assignments]
    for key, value in assignments:
        if key.startswith("facility_conf"):
            assign(own, key, value)
            origins.note(key, ", with --set", value)
    shipped, facility = _facility_layers(own, overrides.facility)
    prefix = f"facility_conf.{overrides.facility}."
    origins.places |= {k.removeprefix(prefix): at for k, at in origins.places.items() if k.startswith(prefix)}

    tree = merged(merged(merged(_DEFAULTS, shipped), without_empty_values(own)), facility)
    for key, value in assignments:
        if not key.startswith("facility_conf"):
            assign(tree, key, value)
            origins.note(key, ", with --set", value)
    for key, flag, value in (
        ("data.file", "--data-name", overrides.data_name),
        ("frames_per_epoch", "-n", overrides.frames_per_epoch),
        ("search", "--search", overrides.search or None),
        ("live", "--live", overrides.live or None),
    ):
        if value is not None:
            assign(tree, key, value)
            origins.note(key, f", with {flag}", value)
    return _with_file_of_series(without_empty_values(tree))


def _with_file_of_series(tree: dict[str, Any]) -> dict[str, Any]:
    """A series needs no `data.file`. This stands in for it until each scan's own takes its place."""
    if "series" in tree and "simulate" not in tree and isinstance(tree.setdefault("data", {}), dict):
        tree["data"].setdefault("file", "{name}")
    return tree


def _complete_stages(tree: dict[str, Any], last_epochs: int | None) -> list[RunWarning]:
    """Move train_conf's defaults into its stages."""
    defaults = tree.get("train_conf", {})
    stages = defaults.pop("stages", [{}])
    unused = [
        RunWarning("unused_key", f"train_conf.{key} has no effect, because every stage sets its own.")
        for key in defaults
        if all(key in stage and merged(defaults[key], stage[key]) == stage[key] for stage in stages)
    ]
    tree["train_conf"] = {"stages": [merged(defaults, stage) for stage in stages]}
    if last_epochs is not None:
        tree["train_conf"]["stages"][-1] |= {"epochs": last_epochs, "stop_early": False}
    for stage in tree["train_conf"]["stages"]:
        stage.setdefault("stop_early", "epochs" not in stage and "decay_epochs" not in stage)
    return unused


def _with_absolute_paths(design: DesignValues, origins: Origins) -> DesignValues:
    tree = design.as_written()
    data_folder = origins.path.parent / expand(tree.pop("data_path", "."), "data_path")

    def absolute(path: str, key: str) -> str:
        if key == "base_path":
            found = expand(path, key)
        elif origins.is_typed(key):
            found = find_typed_file(path, key, data_folder)
        else:
            found = data_folder / expand(path, key)
        return os.path.realpath(found.parent) + os.sep + found.name

    map_paths(tree, absolute)
    return validate(tree)


def load_design(name: str, overrides: Overrides) -> LoadedDesign:
    path = find_design(name)
    return _loaded(_read(path), path, overrides)


def load_text(text: str, name: str, overrides: Overrides) -> LoadedDesign:
    """A design that has no file. Its relative paths start in the working folder."""
    return _loaded(replace(parse_yaml(text, name), lines={}), Path(name), overrides)


def _loaded(document: Document, path: Path, overrides: Overrides) -> LoadedDesign:
    origins = Origins(path, {key: f", line {line}" for key, line in document.lines.items()})
    with origins.cited():
        tree = _layered(document, overrides, origins)
        as_stated = validate(tree)  # while the keys still stand where they were written
        chosen = () if as_stated.search is True else chosen_keys(tree)
        warnings = _complete_stages(tree, overrides.epochs)
        design = _with_absolute_paths(validate(tree), origins)
        if design.series and overrides.data_name:
            raise InputError("a series takes its scans from series.files. Set that instead.", "data.file")
    if overrides.epochs is not None:
        chosen += ("train_conf.epochs",)
    return LoadedDesign(design, overrides.facility.lower(), origins, (*warnings, *idle_keys(design)), chosen)


def design_text(tree: dict[str, Any]) -> str:
    """YAML for a design's tree, whose paths are to be taken literally."""
    tree = merged(None, tree)
    map_paths(tree, lambda path, _: path.replace("$", "$$"))
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)
