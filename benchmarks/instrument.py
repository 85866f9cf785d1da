"""What modelling an instrument's faults costs, and frames of other sizes and in the near field."""

from collections.abc import Mapping
from pathlib import Path

from commands import Bench, median_ratio

# Enough for every unknown to have begun moving. As in any run, the last 30% of them make no joint steps.
EPOCHS = 10
SIDES_PX = (94, 100, 129, 180)


def _refining(name: str) -> str:
    return f"train_conf.stages.0.refine=[object, probe, {name}]"


# For each scan: the settings, and those of a plain model of the same size.
CASES: dict[str, dict[str, tuple[tuple[str, ...], tuple[str, ...]]]] = {
    "xray": {
        "blur": ((_refining("blur"),), ()),
        "varying: 4": (("model.probe.varying=4",), ()),
        "saturation": (("data.saturation=3000",), ()),
        "pad: 2": (("data.crop=64", "model.detector.pad=2"), ()),
        "oversample: 2": (("data.bin=2", "model.detector.oversample=2"), ()),
        "positions": ((_refining("positions"),), ()),
        "pixel_size": ((_refining("pixel_size"),), ()),
        "object modes: 2": (("model.object.modes=2",), ("model.probe.modes=6",)),
    },
    "electron": {
        "tilt": ((_refining("tilt"),), ()),
        "thickness": ((_refining("thickness"),), ()),
    },
}


def _epoch_s(bench: Bench, design: Path, settings: tuple[str, ...]) -> float:
    return bench.train(design, f"--epochs={EPOCHS}", *(f"--set={each}" for each in settings)).epoch_s


def measure_faults(bench: Bench, designs: Mapping[str, Path]) -> None:
    for scan, cases in CASES.items():
        for name, both in cases.items():
            pairs = [
                (_epoch_s(bench, designs[scan], both[0]), _epoch_s(bench, designs[scan], both[1]))
                for _ in range(bench.repeats)
            ]
            print(f"  {scan}, an epoch with {name}: {median_ratio(pairs):.2f} x one without", flush=True)


def measure_sizes(bench: Bench, by_side: Mapping[int, Path], usual_px: int) -> None:
    """The near field takes the far field's frames, which cost the same to fit whatever they show."""
    near = (
        "geometry.propagation=near",
        "geometry.focus_to_sample=2 mm",
        "train_conf.stages.0.lr={object: 0.01, probe: 0.01}",
    )
    cases = {f"{side}²": (side, ()) for side in SIDES_PX} | {"the near field": (usual_px, near)}
    for name, (side, settings) in cases.items():
        pairs = [
            (
                _epoch_s(bench, by_side[side], settings) / side**2,
                _epoch_s(bench, by_side[usual_px], ()) / usual_px**2,
            )
            for _ in range(bench.repeats)
        ]
        print(
            f"  a pixel in {name}: {median_ratio(pairs):.2f} x one in {usual_px}², in the far field",
            flush=True,
        )


def measure_states(bench: Bench, design: Path) -> None:
    """Against a plain model with a probe mode for each wave."""
    cases = {
        "a fly scan": "geometry.fly_duty=1",
        "a bandwidth of 0.05": "geometry.bandwidth=0.05",
        "a bandwidth of 0.15": "geometry.bandwidth=0.15",
        "a reflection": "geometry.incidence=10 deg",
    }
    for name, setting in cases.items():
        summary = bench.train(design, "--epochs=1", f"--set={setting}").summary
        waves = summary["calibration"].get("fly_moments", 1) * len(
            summary["refinement"].get("spectrum_weights", [1])
        )
        ours = (setting, "model.probe.modes=1", "search=false")
        plain = (f"model.probe.modes={waves}", "search=false")
        pairs = [
            (_epoch_s(bench, design, ours), _epoch_s(bench, design, plain)) for _ in range(bench.repeats)
        ]
        print(f"  an epoch of {name}: {median_ratio(pairs):.2f} x one with {waves} probe modes", flush=True)
