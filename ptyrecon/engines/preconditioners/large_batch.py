"""Many ranks mean a large batch, and so few steps. Each has little noise, so it can be bolder."""

from ptyrecon.model.problem import Problem

# Where the boldness is 0, and where it is 1.
BOLD_STEPS_PER_EPOCH = (36, 18)
BOLD_BATCH_FRAMES = (8, 24)
# The decay's long tail averages out the noise of the batches. It must not take up most of a few steps.
STEPS_PER_DECAY_POWER = 32


def _ramp(value: float, at_0: float, at_1: float) -> float:
    return min(1, max(0, (value - at_0) / (at_1 - at_0)))


def boldness_of(problem: Problem) -> float:
    """From 0 to 1: how far an epoch has few steps, each of enough frames to be trusted."""
    partition = problem.partition
    frames = min(partition.global_batch_size, partition.frames_per_epoch)
    return _ramp(partition.steps_per_epoch, *BOLD_STEPS_PER_EPOCH) * _ramp(frames, *BOLD_BATCH_FRAMES)


def decay_power_per_epoch(steps_per_epoch: int, boldness: float) -> float:
    return 1 - boldness * max(0, 1 - steps_per_epoch / STEPS_PER_DECAY_POWER)
