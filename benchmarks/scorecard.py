"""A default run against an expert's keys, on 60 seeded scans with none to three faults."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import yaml
from commands import Bench, Run

from ptyrecon.design.loading import Overrides, load_design
from ptyrecon.design.overrides import assign
from ptyrecon.simulation.output import write_simulation

Keys = dict[str, Any]
CRYSTAL = str(Path(__file__).resolve().parents[1] / "designs" / "PTO3.xtl")
SCANS: dict[str, Keys] = {
    "xray": {
        "simulate": {
            "object": {"pattern": "grains", "phase": "1 rad", "absorption": 0.15},
            "probe": {"semiangle": "0.65 mrad", "defocus": "0.55 mm"},
        },
        "geometry": {
            "radiation": "photon",
            "energy": "8 keV",
            "distance": "2 m",
            "detector_pixel": "150 um",
            "scan_step": "160 nm",
        },
        "model": {"probe": {"defocus": "0.5 mm"}},
    },
    "electron": {
        "simulate": {
            "crystal": CRYSTAL,
            "frame_shape": 48,
            "scan_jitter": 0,
            "object": {"thickness": "33.216 A"},
            "probe": {"semiangle": "21.4 mrad", "defocus": "-70 A"},
        },
        "geometry": {"energy": "300 kV", "angular_pixel": "1.9 mrad", "scan_step": "0.5 A"},
        "model": {
            "object": {"slices": 4, "thickness": "33.216 A"},
            "probe": {"semiangle": "21.4 mrad", "defocus": "-70 A"},
        },
    },
}
COUNTS = {"xray": {"high": 1e6, "low": 5e4}, "electron": {"high": 1e5, "low": 1e4}}


@dataclass(frozen=True)
class Fault:
    cause: str  # as the summary names it
    simulated: Keys
    cure: Keys  # as an expert would set it; `refine` names what is added


FAULTS = {
    "blur": Fault("blur", {"simulate.detector.blur": 0.9}, {"refine": "blur"}),
    "variation": Fault("varying", {"simulate.probe.variation": "0.4 rad"}, {"model.probe.varying": 4}),
    "jitter": Fault("positions", {"simulate.position_errors.random": "45 nm"}, {"refine": "positions"}),
    "drift": Fault("positions", {"simulate.position_errors.drift": "60 nm"}, {"refine": "positions"}),
    "distance": Fault("pixel_size", {"simulate.pixel_scale": 0.95}, {"refine": "pixel_size"}),
    "coherence": Fault("modes", {"simulate.probe.modes": 3}, {"model.probe.modes": 3}),
    "shaking": Fault("positions", {"simulate.position_errors.random": "90 nm"}, {"refine": "positions"}),
    "saturation": Fault("saturation", {}, {"data.saturation": "auto"}),
    "tilt": Fault("tilt", {"simulate.object.tilt": ["6 mrad", "8 mrad"]}, {"refine": "tilt"}),
    "flyback": Fault("positions", {"simulate.position_errors.lines": "0.15 A"}, {"refine": "positions"}),
}
SATURATED_SHARE = 0.0045  # of a frame's counts: the level, which is about the bright field's mean
CASES = {
    "xray": (
        *("", "", "", "", "", "blur", "variation", "jitter", "drift", "distance", "coherence", "shaking"),
        *("saturation", "saturation jitter", "blur jitter", "variation drift", "coherence drift"),
        *("distance blur", "blur drift saturation", "coherence jitter saturation"),
    ),
    "electron": (
        *("", "", "", "blur", "tilt", "flyback", "coherence"),
        *("blur flyback", "tilt flyback", "blur flyback tilt"),
    ),
}
EXPERT_EPOCHS = 40  # where there is a fault
# These cures name no fault of the instrument or of the specimen.
TRAINING = {"epochs", "regularize", "engine"}


def _error(run: Run) -> float:
    return run.summary["final"]["nrmse"]


@dataclass(frozen=True)
class Row:
    name: str
    faults: list[str]
    default: Run
    expert: Run

    @property
    def error_ratio(self) -> float:
        return _error(self.default) / _error(self.expert)

    @property
    def time_ratio(self) -> float:
        return self.default.wall_s / self.expert.wall_s

    @property
    def named(self) -> list[str]:
        """The faults that the run cured or blamed."""
        summary = self.default.summary
        tried = [entry["name"] for entry in summary.get("search") or () if entry["kept"] or entry["held"]]
        cured = {"saturation", "stored_as", "dark", "gain", "read_noise"} & set(
            summary.get("calibration") or ()
        )
        return sorted({*tried, *cured} - TRAINING)

    @property
    def has_false_cause(self) -> bool:
        return not set(self.named) <= {FAULTS[each].cause for each in self.faults}

    def __str__(self) -> str:
        return (
            f"  {self.name:46} error {_error(self.default):.3f} ({self.error_ratio:.2f} x)  "
            f"{self.default.wall_s:3.0f} s ({self.time_ratio:.2f} x)  "
            f"{self.default.summary['verdict']:8} {' '.join(self.named)}"
        )


def _written(folder: Path, scan: str, dose: str, faults: list[str], seed: int, more: Keys) -> Path:
    """A file of frames, with the design of someone who knows of no fault."""
    counts = COUNTS[scan][dose]
    tree = copy.deepcopy(SCANS[scan]) | {"seed": seed}
    keys = {"simulate.counts_per_frame": counts} | more
    for fault in faults:
        keys |= FAULTS[fault].simulated
    if "saturation" in faults:
        keys["simulate.detector.saturation"] = round(SATURATED_SHARE * counts)
    for key, value in keys.items():
        assign(tree, key, value)
    folder.mkdir()
    (folder / "recipe.hpar.yaml").write_text(yaml.safe_dump(tree))
    write_simulation(load_design(str(folder / "recipe.hpar.yaml"), Overrides()), str(folder / "scan"), False)
    design = folder / "scan.hpar.yaml"
    written = yaml.safe_load(design.read_bytes())
    written["data"].pop("saturation", None)
    design.write_text(yaml.safe_dump(written))
    return design


def _expert_flags(faults: list[str]) -> list[str]:
    cures = [FAULTS[fault].cure for fault in faults]
    keys = {key: value for cure in cures for key, value in cure.items() if key != "refine"}
    if faults:
        refined = ["object", "probe", *(cure["refine"] for cure in cures if "refine" in cure)]
        keys |= {"train_conf.stages.0.refine": refined, "train_conf.stages.0.epochs": EXPERT_EPOCHS}
    return ["--set=search=false", *(f"--set={key}={value}" for key, value in keys.items())]


def _row(bench: Bench, scan: str, dose: str, case: str, seed: int, more: Keys) -> Row:
    faults = case.split()
    name = " ".join([scan, dose, str(seed), *faults])
    bench = replace(bench, folder=bench.folder / name.replace(" ", "-"))
    design = _written(bench.folder, scan, dose, faults, seed, more)
    expert = bench.train(design, *_expert_flags(faults))
    row = Row(name, faults, bench.train(design), expert)
    print(row, flush=True)
    return row


def _count(what: str, holds: list[bool]) -> None:
    print(f"  {what}: {sum(holds)} of {len(holds)}")


def measure(bench: Bench, first_seed: int, jobs: int) -> None:
    cases = [(scan, dose, case) for scan in SCANS for dose in COUNTS[scan] for case in CASES[scan]]
    with ThreadPoolExecutor(jobs) as pool:
        rows = list(pool.map(lambda each: _row(bench, *each[1], each[0], {}), enumerate(cases, first_seed)))
    sound = [row for row in rows if not row.faults]
    faulty = [row for row in rows if row.faults]
    _count("one fault, within 1.3 x", [row.error_ratio <= 1.3 for row in faulty if len(row.faults) == 1])
    _count("several, within 1.5 x", [row.error_ratio <= 1.5 for row in faulty if len(row.faults) > 1])
    _count(
        "over twice the expert's error, yet sound",
        [row.error_ratio > 2 and row.default.summary["verdict"] == "sound" for row in rows],
    )
    _count("sound scans made over 1.1 x worse", [row.error_ratio > 1.1 for row in sound])
    _count("sound scans not called so", [row.default.summary["verdict"] != "sound" for row in sound])
    _count("with a false cause", [row.has_false_cause for row in rows])
    for what, some in (("sound", sound), ("faulty", faulty)):
        ratios = [row.time_ratio for row in some]
        print(
            f"  the command's time on {what} scans: median {median(ratios):.2f} x, worst {max(ratios):.2f} x"
        )


def measure_cost(bench: Bench) -> None:
    """Trials take a patch, so they count for less on a larger scan."""
    for side in (20, 100):
        for case in ("", "blur", "blur saturation coherence"):
            _row(bench, "xray", "high", case, side, {"simulate.scan_shape": side})
