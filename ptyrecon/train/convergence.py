"""When full steps have done all that they can, so that only shorter ones will improve the image."""

from collections.abc import Sequence

from ptyrecon.design.stages import Stage

WATCHED_EPOCHS = 3  # as the loss of one scatters by about 0.3%
USUAL_STEPS = 100  # in those. The change over fewer is extrapolated to so many
MAX_CHANGE = 0.01  # of the loss, in that time
# In a faint scan the loss is nearly all noise, so the change must also be small beside the fall so far.
MAX_SHARE_OF_FALL = 0.1
MAX_FIRST_LIVE_CHANGE = 0.02  # since the first epoch after a live fit also mends the seams of its patches
LIVE_SKIPPED_SHARE = 0.25  # of the shrinking epochs, after a live fit
# No trials follow so short a run: they would take far longer than it did.
MIN_EPOCHS_FOR_TRIALS = 6


def epochs_to_skip(stage: Stage, losses: Sequence[float], steps_per_epoch: int) -> int:
    """Those that are left at full steps, once a stage has converged. `losses` are of its epochs so far."""
    if not stage.stop_early or stage.engine != "gradient" or len(losses) <= WATCHED_EPOCHS:
        return 0
    change = abs(losses[-1 - WATCHED_EPOCHS] - losses[-1])
    change *= max(1, USUAL_STEPS / (WATCHED_EPOCHS * steps_per_epoch))
    has_converged = change < min(MAX_CHANGE * losses[-1], MAX_SHARE_OF_FALL * (losses[0] - losses[-1]))
    return max(0, stage.full_step_epochs - len(losses)) if has_converged else 0


def shortened_after_live(stage: Stage) -> Stage:
    """As a live fit ends it. Its patches ended with short steps, so there is less noise to shed."""
    skipped = int(LIVE_SKIPPED_SHARE * (stage.epochs - stage.full_step_epochs))
    return stage.model_copy(update={"decay_epochs": stage.full_step_epochs + skipped})


def epochs_to_skip_after_live(stage: Stage, losses: Sequence[float]) -> int:
    """Up to that end, once the loss has settled. The longer that takes, the longer it is watched."""
    if stage.engine != "gradient" or not 2 <= len(losses) <= stage.full_step_epochs:
        return 0
    watched = min(WATCHED_EPOCHS, len(losses) // 2)
    max_change = MAX_FIRST_LIVE_CHANGE if len(losses) == 2 else MAX_CHANGE
    has_converged = abs(losses[-1 - watched] - losses[-1]) < max_change * losses[-1]
    skipped = shortened_after_live(stage).full_step_epochs - len(losses)
    return skipped if has_converged and stage.epochs - skipped >= MIN_EPOCHS_FOR_TRIALS else 0
