"""The joint fit, from the two-step volume to a better one. All of it runs on all ranks together."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ptyrecon.analysis.diagnostics.residuals import Residuals
from ptyrecon.analysis.gain import Gain, gain_of
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.held_out import HeldOutPixels
from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.design.changes import with_stages
from ptyrecon.design.model_keys import ObjectModel
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.stages import STRETCHES, Stage
from ptyrecon.garbage import release_memory
from ptyrecon.io.folder import JOINT_NAME
from ptyrecon.io.formats.base import LoadedArray
from ptyrecon.io.volume import open_volume
from ptyrecon.messages import InputError, RunWarning
from ptyrecon.model.model import Model
from ptyrecon.model.volume import Volume
from ptyrecon.partition.sectors import Sectors
from ptyrecon.partition.territories import Split
from ptyrecon.report.text import pairs
from ptyrecon.selection.trials import TILE_PX
from ptyrecon.series.assembly import probe_offset_px
from ptyrecon.series.joint.layout import Layout
from ptyrecon.series.joint.reading import SeriesReader
from ptyrecon.train.checkpoint import Checkpointer, read_manifest
from ptyrecon.train.fit import Fit, fit
from ptyrecon.train.held_out_losses import held_out_by_frame
from ptyrecon.train.initial import initial_model
from ptyrecon.train.observer import Glimpse, NullObserver
from ptyrecon.train.progress import Progress
from ptyrecon.train.residuals import gather_residuals
from ptyrecon.train.spec import FitSpec, corrections_for

log = logging.getLogger(__name__)

START_EPOCHS = 5  # in which the two-step volume stays as it is
EPOCHS = 50
OF_ONE_PROJECTION = ("thickness", "tilt", *STRETCHES)  # corrections that have no place in a volume


@dataclass(frozen=True)
class Outcome:
    volume: Volume
    shifts_px: np.ndarray  # (scans, 2): how far each projection lay from where the layout has it
    gain: Gain  # on held-out pixels, over the two-step volume
    residuals: Residuals
    progress: Progress


class _Log(NullObserver):
    def epoch_done(self, progress: Progress, step_sizes: dict[str, float], glimpse: Glimpse) -> None:
        entry = progress.history[-1]
        figures = pairs({key: entry[key] for key in ("loss", "misfit")})
        log.info("joint epoch %d/%d  %s", progress.epochs_done, EPOCHS, figures)

    def warn(self, warning: RunWarning) -> None:
        log.info("%s", warning.message)


def _joint_design(settled: DesignValues) -> DesignValues:
    """One stage, which refines all that the scans' stages do."""
    stages = settled.train_conf.stages
    refined = {"object", *(name for stage in stages for name in stage.refined)}.difference(OF_ONE_PROJECTION)
    stage = Stage(epochs=EPOCHS, noise=stages[-1].noise, refine=tuple(sorted(refined)))
    model = settled.model.model_copy(update={"object": ObjectModel(kind="potential")})
    return with_stages(settled.model_copy(update={"model": model}), [stage])


def _spec(
    design: DesignValues, first: ScanSource, layout: Layout, places_px: np.ndarray, ranks: Ranks
) -> FitSpec:
    assert first.probe is not None
    canvas = layout.canvas(first.optics.pixel_m, first.optics.window)
    shape = (len(places_px), *first.optics.frame_shape)
    source = replace(
        first,
        frames=LoadedArray("the series", np.broadcast_to(0, shape)),  # only its size is asked for
        input_positions_m=(places_px - probe_offset_px(first.probe)) * canvas.pixel_m,
        canvas=canvas,
        chosen=None,
        recorded=None,
    )
    height, width = layout.band
    by_rank = layout.scans_by_rank(ranks.world_size)
    owned = np.array([(own.start * height, 0, own.stop * height, width) for own in by_rank])
    return FitSpec(
        design=design,
        source=source,
        partition=Sectors.of_scans(layout.views.frames, layout.sectors, ranks.world_size, design.seed),
        corrections=corrections_for(design, source, None),
        split=Split(owned, seen=owned),
    )


def _with_held_out_pixels(scan: Scan, spec: FitSpec, layout: Layout, device: torch.device) -> Scan:
    judged = np.where(layout.is_judged_frame[scan.frames], scan.frames, -1)
    frame_shape = spec.source.optics.frame_shape
    held_out = HeldOutPixels(len(scan.totals), frame_shape, TILE_PX, spec.design.seed, device, judged)
    return replace(scan, held_out_pixels=held_out)


def _first_model(spec: FitSpec, scan: Scan, layout: Layout, folder: Path, ranks: Ranks) -> Model:
    flat = initial_model(spec, scan, ranks)
    with ranks.refusing_together(), open_volume(folder) as two_step:
        voxels = flat.experiment.on_device(layout.views.voxels_from(two_step.exponent()))
    volume = Volume(voxels, layout.tilt_rad, layout.views, flat.territory)
    model = Model(flat.experiment, volume, flat.probe, list(flat.corrections.values()))
    model.began_empty = False
    model.probe_is_hidden = flat.probe_is_hidden
    return model


def _held_out_losses(fitted: Fit, layout: Layout) -> list[float]:
    return held_out_by_frame(fitted.problem)[layout.is_judged_frame].tolist()


def _with_volume_held(spec: FitSpec, model: Model, ranks: Ranks, stop: StopRequest) -> Fit:
    """Fits the beam and the shifts to the two-step volume, so that it is judged at its best."""
    (stage,) = spec.design.train_conf.stages
    others = tuple(name for name in stage.refine if name != "object")
    first = stage.model_copy(update={"epochs": START_EPOCHS, "decay_epochs": START_EPOCHS, "refine": others})
    experiment = model.experiment
    model.experiment = replace(experiment, design=with_stages(spec.design, [first]))
    fitted = fit(spec, experiment.scan, ranks, stop=stop, model=model)
    model.experiment = experiment
    if fitted.cut_short_by:
        raise fitted.cut_short_by
    return fitted


def _checkpointer(reader: SeriesReader, design: DesignValues, ranks: Ranks) -> Checkpointer:
    """If the checkpoint is damaged, or the series has changed since, the fit starts anew."""
    layout = reader.layout
    folder = reader.folder.path / JOINT_NAME
    identity = {
        "scans": reader.identity(),
        "angles_deg": layout.angles_deg,
        "shape": [*layout.band, layout.views.side],
    }
    checkpointer = Checkpointer(
        folder=folder, interval_s=design.checkpoint_interval_s, identity=identity, room_px=0
    )
    manifest = None
    with suppress(InputError):
        manifest = read_manifest(folder, checks_arrays=ranks.is_first)
    is_usable = not ranks.those_where(manifest is None or manifest.identity != identity)
    if manifest and is_usable:
        checkpointer.resumed = manifest
        checkpointer.searched = manifest.searched
    return checkpointer


def fit_jointly(reader: SeriesReader, ranks: Ranks, stop: StopRequest) -> Outcome:
    """May raise Stopped, Diverged, or an InputError that says why it cannot be done."""
    layout = reader.layout
    with ranks.refusing_together():
        first = reader.first()
    design = _joint_design(first.loaded.design)
    scan, places_px = reader.read(design, first.source, ranks, stop)
    spec = _spec(design, first.source, layout, places_px, ranks)
    scan = _with_held_out_pixels(scan, spec, layout, ranks.device)
    checkpointer = _checkpointer(reader, design, ranks)
    model = _first_model(spec, scan, layout, checkpointer.folder, ranks)
    if not checkpointer.resumed:
        checkpointer.searched = {
            "two_step_losses": _held_out_losses(_with_volume_held(spec, model, ranks, stop), layout)
        }
        release_memory()

    progress = checkpointer.resumed.progress if checkpointer.resumed else Progress()
    fitted = fit(
        spec,
        scan,
        ranks,
        stop=stop,
        model=model,
        progress=progress,
        checkpointer=checkpointer,
        observer=_Log(),
    )
    if not fitted.trainer.save():
        log.warning("%s A resumed series will repeat some of the joint fit.", checkpointer.failed.as_one())
    if fitted.cut_short_by:
        raise fitted.cut_short_by

    assert isinstance(model.object, Volume) and first.source.probe is not None
    # A probe that has moved in its window has taken all projections with it.
    drift_px = probe_offset_px(model.probe.waves().cpu().numpy()) - probe_offset_px(first.source.probe)
    return Outcome(
        volume=model.object,
        shifts_px=model.object.shifts_px.cpu().double().numpy() - drift_px,
        gain=gain_of([_held_out_losses(fitted, layout)], over=[checkpointer.searched["two_step_losses"]]),
        residuals=gather_residuals(fitted.problem),
        progress=progress,
    )
