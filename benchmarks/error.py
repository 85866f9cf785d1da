"""Time to an error. Steps shrink towards a run's end, so each number of epochs is a run of its own."""

from collections.abc import Mapping
from pathlib import Path
from statistics import median

from commands import Bench
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

TARGETS = {"xray": 0.08, "electron": 0.15}
EPOCHS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 30, 40)
PLOTTED_EPOCHS = 12
LARGE_BATCH = 960
LONG_SIDE = 100  # in frames
NEAR_FINAL = 1.2
UNTIL_CONVERGED = ("--set=train_conf={epochs: null, stages: [{engine: gradient}]}", "--set=search=false")


def _runs(bench: Bench, design: Path, target: float, least_epochs: int) -> list[tuple[float, float]]:
    """(train_s, nrmse) of ever longer runs. Prints the first that reaches the target."""
    points, is_reached = [], False
    for epochs in EPOCHS:
        if is_reached and epochs > least_epochs:
            return points
        runs = [bench.train(design, f"--epochs={epochs}")]
        nrmse = runs[0].summary["final"]["nrmse"]
        if nrmse <= target and not is_reached:
            runs += [bench.train(design, f"--epochs={epochs}") for _ in range(bench.repeats - 1)]
            train_s, rest_s = (
                median(run.train_s for run in runs),
                median(run.wall_s - run.train_s for run in runs),
            )
            batch, is_reached = runs[0].summary["global_batch_size"], True
            print(
                f"  {runs[0].summary['design']}, batch {batch}: {nrmse:.3f} (of {target}) "
                f"after {epochs} epochs, in {train_s:.2f} s; the rest of the command {rest_s:.1f} s"
            )
        points.append((median(run.train_s for run in runs), nrmse))
    if not is_reached:
        print(f"  {design.name}: {target} is not reached in {EPOCHS[-1]} epochs")
    return points


def measure(bench: Bench, designs: Mapping[str, Path], plot: Path | None) -> None:
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, design in designs.items():
        points = _runs(bench, design, TARGETS[name], PLOTTED_EPOCHS if plot else 0)
        (line,) = axes.loglog(*zip(*points, strict=True), "o-", label=design.name.removesuffix(".hpar.yaml"))
        axes.axhline(TARGETS[name], color=line.get_color(), linestyle=":", linewidth=1)
    if plot:
        axes.set(xlabel=f"training time on {bench.device}, one thread (s)", ylabel="nrmse of the phase")
        for axis in (axes.xaxis, axes.yaxis):
            low, high = axis.get_view_interval()
            ticks = [digit * 10.0**power for power in range(-3, 4) for digit in (1, 2, 5)]
            axis.set_ticks(
                shown := [tick for tick in ticks if low <= tick <= high], [f"{x:g}" for x in shown]
            )
            axis.set_minor_formatter(NullFormatter())
        axes.legend()
        figure.savefig(plot, dpi=110)


def measure_batches(bench: Bench, designs: Mapping[str, Path]) -> None:
    """Both batches must come near the final error of the automatic one."""
    for design in designs.values():
        histories = {
            batch: bench.train(design, *UNTIL_CONVERGED, f"--set=batch_size={batch}").summary["history"]
            for batch in ("auto", LARGE_BATCH)
        }
        target = NEAR_FINAL * histories["auto"][-1]["nrmse"]
        for batch, history in histories.items():
            reached = next((entry["epoch"] for entry in history if entry["nrmse"] <= target), "none")
            print(
                f"  {design.name}, batch {batch}: below {target:.3f} from epoch {reached}; "
                f"{history[-1]['nrmse']:.4f} after {len(history)}"
            )
