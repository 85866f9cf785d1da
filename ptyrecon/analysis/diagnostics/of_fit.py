"""What the history and the residuals say is wrong. docs/warnings.md lists the warnings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ptyrecon.analysis.diagnostics.residuals import Residuals
from ptyrecon.analysis.diagnostics.settings import Settings, cures
from ptyrecon.design.stages import Stage
from ptyrecon.messages import RunWarning

MAX_CHI2 = 1.5
MAX_UNEXPLAINED = 0.06
# At a low dose χ² stays near 1 however wrong the model, so missing most of the signal counts too.
MIN_TELLING_CHI2 = 1.05
MOSTLY_UNEXPLAINED = 0.5
COUNTS_CHI2 = (0.4, 2.0)
MAX_LOSS_FALL = 0.03
# While the misfit falls this fast, it is too early to blame anything else for it.
EARLY_LOSS_FALL = 0.15
SETTLED_UNEXPLAINED = 0.01
MAX_VAL_LOSS_RISE = 0.01


def is_poor(residuals: Residuals) -> bool:
    """Whether the model misses much of the signal."""
    chi2 = residuals.over_noise
    unexplained = residuals.unexplained
    is_telling = min(chi2, residuals.blank_chi2 / residuals.noise.chi2) > MIN_TELLING_CHI2
    return (chi2 > MAX_CHI2 and unexplained > MAX_UNEXPLAINED) or (
        is_telling and unexplained > MOSTLY_UNEXPLAINED
    )


def diagnose_unit(residuals: Residuals, settings: Settings) -> Iterator[RunWarning]:
    gain = residuals.noise.gain
    is_like_counts = any(COUNTS_CHI2[0] < each < COUNTS_CHI2[1] for each in (gain, residuals.chi2))
    if not (is_like_counts or settings.finds_gain):
        yield RunWarning(
            "not_counts",
            f"The frames' noise has {gain:.3g} times the variance of counts, so they seem to be in another "
            f"unit. Set data.gain: {settings.gain * gain:.3g}, or auto.",
            gain,
        )


def describe_fit(residuals: Residuals) -> str:
    return (
        f"The residuals are {residuals.over_noise:.3g} times the noise, and "
        f"{min(residuals.unexplained, 1):.1%} of the signal is unexplained."
    )


def poor_fit(residuals: Residuals, settings: Settings, stage: Stage) -> RunWarning:
    """Where no trial has found the cause. `stage` is the last that ran."""
    cure = cures(
        (stage.engine == "dm", "add an ml stage, as the difference map alone seldom reaches the noise"),
        (not settings.finds_axes, "set data.position_axes: auto"),
        (not settings.finds_rotation, "set geometry.scan_rotation: auto"),
        (not settings.finds_defocus, "set model.probe.defocus: auto"),
        (not settings.is_searched, "let search: auto try other models"),
    )
    return RunWarning(
        "poor_fit",
        f"{describe_fit(residuals)} The run does not know why.{cure} "
        "Check the energy, the distance and the scan's steps.",
        residuals.over_noise,
    )


def diagnose_history(
    history: Sequence[Mapping[str, Any]], final: Mapping[str, Any], stage: Stage, residuals: Residuals
) -> Iterator[RunWarning]:
    """`stage` is the last one that ran."""
    best = min(
        (entry for entry in history if "val_loss" in entry), key=lambda entry: entry["val_loss"], default=None
    )
    if best and (rise := final["val_loss"] / best["val_loss"] - 1) > MAX_VAL_LOSS_RISE:
        yield RunWarning(
            "overfitting",
            f"The held-out frames' loss is {rise:.1%} above its best, at epoch {best['epoch']}, so the run "
            "is fitting noise."
            + cures(
                (stage.engine != "neural", "end with a neural stage"),
                (not stage.regularize.is_used, "add train_conf.regularize: {tv: true}"),
            ),
            rise,
        )
        return
    # Shrinking steps lower the loss whether or not it has settled, so those epochs say nothing.
    shrinking = (
        stage.epochs - min(stage.epochs, max(2, stage.full_step_epochs))
        if stage.engine in ("gradient", "neural")
        else 0
    )
    steady = history[: len(history) - shrinking]
    fall = (
        1 - steady[-1]["misfit"] / (steady[-2]["misfit"] or 1)
        if len(steady) > 1
        else 1 - final["misfit"] / (steady[0]["misfit"] or 1)
    )
    is_at_noise = len(history) > 3 and residuals.unexplained < SETTLED_UNEXPLAINED
    if fall > MAX_LOSS_FALL and not is_at_noise:
        yield RunWarning(
            "not_converged",
            f"The misfit was still falling by {fall:.0%} an epoch. "
            f"Go on with --resume --epochs {max(2 * stage.epochs, 10)}.",
            fall,
        )
