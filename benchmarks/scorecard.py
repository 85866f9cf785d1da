"""How right the verdict is, and what the search gains, on seeded scans with none to three faults."""

import copy
import logging
import multiprocessing
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import yaml
from commands import Bench

import ptyrecon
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
        "model": {"probe": {"modes": 1, "defocus": "0.5 mm"}},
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
            "probe": {"modes": 1, "semiangle": "21.4 mrad", "defocus": "-70 A"},
        },
    },
}
COUNTS = {"xray": {"high": 1e6, "low": 5e4}, "electron": {"high": 1e5, "low": 1e4}}


@dataclass(frozen=True)
class Fault:
    cause: str  # that the verdict should name
    simulated: Keys
    cure: Keys  # as an expert would set it; `refine` names what is added


FAULTS = {
    "blur": Fault("blur", {"simulate.detector.blur": 0.9}, {"refine": "blur"}),
    "variation": Fault("varying", {"simulate.probe.variation": "0.4 rad"}, {"model.probe.varying": 4}),
    "jitter": Fault("positions", {"simulate.position_errors.random": "45 nm"}, {"refine": "positions"}),
    "drift": Fault("positions", {"simulate.position_errors.drift": "60 nm"}, {"refine": "positions"}),
    "distance": Fault("pixel_size", {"simulate.pixel_scale": 0.95}, {"refine": "pixel_size"}),
    "coherence": Fault("modes", {"simulate.probe.modes": 3}, {"model.probe.modes": 3}),
    "saturation": Fault("saturation", {}, {"data.saturation": "auto"}),
    "tilt": Fault("tilt", {"simulate.object.tilt": ["6 mrad", "8 mrad"]}, {"refine": "tilt"}),
    "flyback": Fault("positions", {"simulate.position_errors.lines": "0.15 A"}, {"refine": "positions"}),
}
SATURATED_SHARE = 0.0045  # of a frame's counts: the level, which is about the bright field's mean
CASES = {
    "xray": (
        *("", "", "", "blur", "variation", "jitter", "drift", "distance", "coherence", "saturation"),
        *("saturation jitter", "blur drift saturation", "coherence jitter saturation"),
    ),
    "electron": ("", "", "blur", "tilt", "flyback", "blur flyback", "blur flyback tilt"),
}
TRAINING_KEYS = {"train_conf.epochs", "train_conf.regularize", "train_conf.engine"}


@dataclass(frozen=True)
class Run:
    summary: dict[str, Any]
    wall_s: float


def _train(bench: Bench, design: Path, keys: Keys) -> Run:
    """In this process and on one thread, as there are so many runs."""
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    start_s = time.perf_counter()
    loaded = ptyrecon.load_design(design, overrides=keys)
    result = ptyrecon.reconstruct(
        loaded, folder=bench.run_folder, overwrite=True, device=bench.device, verbosity=0
    )
    return Run(result.summary, time.perf_counter() - start_s)


@dataclass(frozen=True)
class Row:
    name: str
    causes: set[str]
    clean: float  # the error without the faults
    cured: float  # and with an expert's keys
    plain: Run
    searched: Run

    @property
    def faults(self) -> int:
        return len(self.name.split()) - 3

    @property
    def adds_a_fault(self) -> bool:
        tried = self.searched.summary["search"]
        return any(entry["kept"] and set(entry["change"]) - TRAINING_KEYS for entry in tried)


def _error(run: Run) -> float:
    return run.summary["final"]["nrmse"]


def search_ratio(run: Run) -> float:
    """The search's time over that of the run that follows it."""
    timing = run.summary["timing"]
    return timing["search_s"] / (timing["train_s"] - timing["search_s"] - timing.get("calibrate_s", 0))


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


def _cures(faults: list[str]) -> Keys:
    cures = [FAULTS[fault].cure for fault in faults]
    refined = ["object", "probe", *(cure["refine"] for cure in cures if "refine" in cure)]
    keys = {key: value for cure in cures for key, value in cure.items()} | {"refine": refined}
    keys["train_conf.stages.0.refine"] = keys.pop("refine")
    return keys | {"train_conf.stages.0.epochs": 40}


def _row(bench: Bench, scan: str, dose: str, case: str, seed: int) -> Row:
    faults = case.split()
    name = " ".join([scan, dose, str(seed), *faults])
    bench = replace(bench, folder=bench.folder / name.replace(" ", "-"))
    design = _written(bench.folder, scan, dose, faults, seed, {})
    plain = _train(bench, design, {})
    clean = cured = _error(plain)
    if faults:
        clean = _error(_train(bench, _written(bench.folder / "clean", scan, dose, [], seed, {}), {}))
        cured = _error(_train(bench, design, _cures(faults)))
    row = Row(
        name,
        {FAULTS[each].cause for each in faults},
        clean,
        cured,
        plain,
        _train(bench, design, {"search": True}),
    )
    before, after = row.plain.summary, row.searched.summary
    print(
        f"  {name:46} clean {clean:.3f}  plain {_error(plain):.3f} {before['verdict']:8} "
        f"{before.get('cause', ''):11}"
        f"{plain.wall_s:4.0f} s  cured {cured:.3f}  searched {_error(row.searched):.3f} {after['verdict']:8}"
        f"{row.searched.wall_s:4.0f} s, {search_ratio(row.searched):.1f} x its run",
        flush=True,
    )
    return row


def _count(what: str, holds: list[bool]) -> None:
    print(f"  {what}: {sum(holds)} of {len(holds)}")


def measure(bench: Bench, first_seed: int, jobs: int) -> None:
    cases = [(scan, dose, case) for scan in SCANS for dose in COUNTS[scan] for case in CASES[scan]]
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        seeded = [(bench, *case, seed) for seed, case in enumerate(cases, first_seed)]
        rows = pool.starmap(_row, seeded, chunksize=1)
    sound = [row for row in rows if not row.faults]
    harmed = [row for row in rows if _error(row.plain) > 2 * row.clean]
    named = [row for row in rows if row.faults and row.plain.summary["verdict"] != "sound"]
    _count(
        "over twice the clean error, yet sound", [row.plain.summary["verdict"] == "sound" for row in harmed]
    )
    _count("sound scans not called so", [row.plain.summary["verdict"] != "sound" for row in sound])
    _count("the cause is one of the faults", [row.plain.summary["cause"] in row.causes for row in named])
    _count("sound scans given a fault's model", [row.adds_a_fault for row in sound])
    _count(
        "sound scans that the search made 1.1 x worse",
        [_error(row.searched) > 1.1 * row.clean for row in sound],
    )
    for what, numbers, factor in (("one fault", {1}, 1.3), ("two or three", {2, 3}, 1.5)):
        within = [_error(row.searched) <= factor * row.cured for row in rows if row.faults in numbers]
        _count(f"{what}, searched to within {factor} x of an expert's keys", within)
    print(f"  the longest search: {max(search_ratio(row.searched) for row in rows):.1f} x its run")


def measure_cost(bench: Bench) -> None:
    for side in (20, 100):
        for faults in ([], ["blur"], ["blur", "saturation", "coherence"]):
            folder = bench.folder / "-".join(["cost", str(side), *faults])
            design = _written(folder, "xray", "high", faults, 0, {"simulate.scan_shape": side})
            ratio = search_ratio(_train(bench, design, {"search": True}))
            print(
                f"  {side**2} frames, {', '.join(faults) or 'sound'}: {ratio:.2f} x the final run", flush=True
            )
