"""Cures for frames that do not line up with their scan, or whose chips do not line up with each other."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ptyrecon.cluster.signals import Stopped
from ptyrecon.data import pairing
from ptyrecon.data.calibration.chip_gaps import find_chip_gaps
from ptyrecon.data.opening import open_detector
from ptyrecon.data.source import ScanSource
from ptyrecon.design.changes import CHIP_GAPS, SCAN_ORDER, Change
from ptyrecon.design.data_keys import SCAN_ORDERS
from ptyrecon.io.progress import report_progress, silenced_progress
from ptyrecon.messages import InputError
from ptyrecon.selection.candidates import DIRECT, Cure
from ptyrecon.selection.frame_order import Neighbours, Pairing, traits_of
from ptyrecon.selection.geometry.alternatives import alternative_geometry
from ptyrecon.selection.patches import coarse_amplitudes, nearest_frames
from ptyrecon.selection.trial_runner import TrialRunner

log = logging.getLogger(__name__)

BINS_A_SIDE = 12  # on measured and simulated scans alike, finer ones tell neighbours no better
BLOCK_PIXELS = 2**22
MIN_FRAMES = 25


def _traits(runner: TrialRunner) -> list[np.ndarray]:
    """Of all stored frames, since a frame that has no position now may get one. May raise Stopped."""
    inputs = runner.inputs
    assert runner.design.data and inputs.file
    detector = open_detector(runner.design.data, inputs.file, inputs.source.geometry)
    source = replace(inputs.source, frames=detector.frames)
    count = source.frames.num_frames
    blocks = []
    size = max(1, BLOCK_PIXELS // math.prod(source.optics.frame_shape))
    for frames in np.array_split(np.arange(count), math.ceil(count / size)):
        if runner.stop:
            raise Stopped
        with silenced_progress():
            blocks.append(coarse_amplitudes(source, frames, BINS_A_SIDE, runner.scan).astype(np.float32))
        report_progress("comparing frames", frames[-1] + 1, count)
    return traits_of(np.concatenate(blocks).reshape(count, -1))


def _reordering(runner: TrialRunner) -> tuple[Change, np.ndarray] | None:
    """The change, and how much it does for each stored frame. None if the frames bear the design out."""
    data = runner.design.data
    recorded = runner.inputs.source.recorded
    if not (data and recorded) or runner.inputs.source.frames.num_frames < MIN_FRAMES:
        return None
    trait_sets = _traits(runner)
    frames = pairing.frames_by_position(len(trait_sets[0]) - 1, len(recorded.listed), data)
    places = {recorded.scan_order: recorded.listed}
    if recorded.raster_shape:
        places = {order: pairing.visiting_order(recorded.raster_shape, order) for order in SCAN_ORDERS}
    neighbours = {order: Neighbours.among(each) for order, each in places.items()}
    alternatives = [
        (order, Pairing(traits, neighbours[order], frames)) for order in places for traits in trait_sets
    ]
    order, best = max(
        alternatives, key=lambda alternative: (alternative[1].merit, alternative[0] == recorded.scan_order)
    )
    stated = replace(best, neighbours=neighbours[recorded.scan_order])
    best = best.aligned()
    change: Change = {SCAN_ORDER: order} if order != recorded.scan_order else {}
    before, after = (pairing.as_keys(each.frames, len(recorded.listed)) for each in (stated, best))
    change |= {key: value for key, value in after.items() if value != before[key]}
    return (change, best.scores_by_frame() - stated.scores_by_frame()) if change else None


def _where_they_differ(runner: TrialRunner, reordered: ScanSource, lead: np.ndarray) -> np.ndarray:
    """The neighbours, in either order, of the frame that gains most. Elsewhere both may be the same."""
    sources = (reordered, runner.inputs.source)
    ours, theirs = (each.input_indices(np.arange(each.frames.num_frames)) for each in sources)
    shared = np.intersect1d(ours, theirs)
    middle = int(lead[shared].argmax())
    size = len(runner.frames) // 2
    ours, theirs = (nearest_frames(each.input_positions_m[shared], middle, size) for each in sources)
    return shared[np.union1d(ours, theirs)]


def _with_runner(
    name: str, change: Change, runner: TrialRunner, frames: np.ndarray
) -> tuple[Cure, TrialRunner]:
    """The geometry was found, or borne out, on the wrong arrangement. The control gets the new one too."""
    geometry = alternative_geometry(runner.opened(change), frozenset(), runner.stop) or {}
    return Cure(name, change | geometry, DIRECT, starts_anew=True), runner.on(frames, geometry)


def arrangement_cures(runner: TrialRunner) -> Iterator[tuple[Cure, TrialRunner]]:
    """Each with the runner on which a trial can tell. May raise Stopped."""
    if found := _reordering(runner):
        change, lead = found
        name = "scan_order" if SCAN_ORDER in change else "frame_order"
        try:
            yield _with_runner(
                name, change, runner, _where_they_differ(runner, runner.opened(change).source, lead)
            )
        except InputError as refusal:
            log.debug("No trial of %s: %s", change, refusal)
    if runner.design.data and (gaps := find_chip_gaps(runner.patch_of(runner.inputs.source))):
        yield _with_runner("chip_gaps", {CHIP_GAPS: gaps.model_dump(mode="json")}, runner, runner.frames)
