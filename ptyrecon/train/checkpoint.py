"""Saving a run so that any number of ranks can continue it exactly.

`state.npz` holds the whole model, whether or not the ranks had split it, and a JSON manifest, which names the
folder of per-frame state that belongs to it. That folder is written first and `state.npz` is replaced last,
so at any moment one whole checkpoint stands.
"""

import json
import shutil
import time
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.data.screening.choice import Choice
from ptyrecon.io.files import FailedWrites, naming, replacing
from ptyrecon.io.folder import CHECKPOINT_NAME, FRAME_STATE_PREFIX
from ptyrecon.io.own_files import state_folders
from ptyrecon.messages import InputError, WriteError
from ptyrecon.train.frame_store import FrameStore
from ptyrecon.train.migration import migrate_manifest, migrate_tensors
from ptyrecon.train.progress import Progress
from ptyrecon.train.state import StageState
from ptyrecon.train.state_file import Streamed, check_arrays, map_arrays, write_arrays

FORMAT_VERSION = 5


@dataclass(frozen=True)
class Manifest:
    format_version: int
    global_batch_size: int
    identity: dict[str, Any]  # what must not change, by the name that a message gives it
    stages: list[dict[str, Any]]
    progress: Progress
    frame_folder: str
    room_px: int = 0  # around the canvas, for positions to move in
    corrections: tuple[str, ...] = ()  # that the model has
    calibration: dict[str, Any] = field(default_factory=dict)  # what was found for `auto`
    searched: dict[str, Any] = field(default_factory=dict)  # what a search tried and chose
    choice: Choice = field(default_factory=Choice)
    unsure: tuple[str, ...] = ()  # names in the identity that its release worked out in another way


@contextmanager
def _reading(run: Path) -> Iterator[Path]:
    path = run / CHECKPOINT_NAME
    try:
        yield path
    except (OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"the checkpoint {path} is damaged: {' '.join(str(error).split()):.200}. "
            "Start again with --overwrite, or from the last recon.h5 with model.start_from."
        ) from None


def read_manifest(run: Path, checks_arrays: bool = False) -> Manifest:
    with _reading(run) as path, np.load(path, allow_pickle=False) as arrays:
        if checks_arrays:
            check_arrays(path)
        tree = json.loads(arrays["manifest"].tobytes())
        if tree["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"the checkpoint in {run} has format {tree['format_version']}. Upgrade ptyrecon to resume it."
            )
        return TypeAdapter(Manifest).validate_python(migrate_manifest(tree))


@contextmanager
def _failing_together(ranks: Ranks, path: Path) -> Iterator[None]:
    """Wait for all ranks, and raise on all of them the failed write that any of them met inside."""
    cause = ""
    try:
        with naming(path):
            yield
    except WriteError as error:
        cause = error.cause
    if failed := ranks.those_where(bool(cause)):
        raise WriteError(path, ranks.text_from(failed[0], cause))


@contextmanager
def _streamed(state: StageState) -> Iterator[dict[str, Streamed]]:
    """On all ranks together: the state's whole arrays, for rank 0 to take in this order."""
    tensors = state.tensors()
    images = {name: tensors.pop(name) for name in sorted(state.on_territory())}
    planes = [each[None] if each.ndim == 2 else torch.view_as_complex(each) for each in images.values()]
    with state.problem.model.territory.passing(planes) as arriving:
        arrays = {name: Streamed.of(tensor.cpu().numpy()) for name, tensor in tensors.items()}
        for (name, image), bands in zip(images.items(), arriving, strict=True):
            dtype = image[:0].cpu().numpy().dtype
            arrays[name] = Streamed(state.whole_shape(image), dtype, (band for _, band in bands))
        yield arrays


@dataclass(kw_only=True)
class Checkpointer:
    """Its methods run on all ranks together."""

    folder: Path  # the run's
    interval_s: float
    identity: dict[str, Any]
    room_px: int
    calibration: dict[str, Any] = field(default_factory=dict)
    searched: dict[str, Any] = field(default_factory=dict)
    resumed: Manifest | None = None  # of the checkpoint to go on from
    failed: FailedWrites = field(default_factory=FailedWrites)  # the run's
    _saved_at_s: float = field(default_factory=time.monotonic, init=False)

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at_s >= self.interval_s

    def load(self, state: StageState) -> None:
        if self.resumed is None:
            return
        ranks = state.problem.ranks
        with ranks.refusing_together(), _reading(self.folder) as path:
            if ranks.is_first:
                check_arrays(path)
            refines_object = "object" in self.resumed.stages[self.resumed.progress.stage]["refine"]
            state.restore_(migrate_tensors(map_arrays(path), self.resumed.format_version, refines_object))
            self._frame_store(state, self.resumed.frame_folder).read_into(state.engine.frame_state())
        if self.resumed.unsure:  # then its deviances may be those of other pixels
            state.guard.start_over()

    def save(self, state: StageState, progress: Progress) -> bool:
        """Returns whether it could. If not, the last checkpoint still stands."""
        ranks = state.problem.ranks
        path = self.folder / CHECKPOINT_NAME
        state.problem.share_frame_unknowns()
        state.engine.before_saving()
        # A name of its own, so that a straggler from an earlier job cannot write into it.
        name = ranks.text_from(0, FRAME_STATE_PREFIX + uuid.uuid4().hex[:12])
        store = self._frame_store(state, name)
        frame_state = state.engine.frame_state()
        with self.failed.noting(path):
            with _failing_together(ranks, path):
                if ranks.is_first:
                    store.create(frame_state)
            with _failing_together(ranks, path):
                store.write(frame_state)
            with _failing_together(ranks, path), _streamed(state) as arrays:
                if ranks.is_first:
                    self._write_shared(state, arrays, progress, name)
        is_saved = path not in self.failed
        if ranks.is_first:
            self._tidy(store.folder, is_saved)
        self._saved_at_s = time.monotonic()
        return is_saved

    def _tidy(self, new: Path, is_saved: bool) -> None:
        """Remove the per-frame state that no checkpoint names."""
        states = {path for path in state_folders(self.folder) if path.name.startswith(FRAME_STATE_PREFIX)}
        for dead in states - {new} if is_saved else {new}:
            shutil.rmtree(dead, ignore_errors=True)
        with suppress(OSError):  # unless they are empty
            new.parent.rmdir()
            self.folder.rmdir()

    def _frame_store(self, state: StageState, name: str) -> FrameStore:
        folder = (self.folder / CHECKPOINT_NAME).with_name(name)
        return FrameStore(folder, state.problem.partition, state.problem.ranks.rank)

    def _write_shared(
        self, state: StageState, arrays: dict[str, Streamed], progress: Progress, frame_folder: str
    ) -> None:
        problem = state.problem
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            global_batch_size=problem.partition.global_batch_size,
            identity=self.identity,
            stages=[stage.model_dump(mode="json") for stage in problem.experiment.design.train_conf.stages],
            progress=progress,
            frame_folder=frame_folder,
            room_px=self.room_px,
            corrections=tuple(problem.model.corrections),
            calibration=self.calibration,
            searched=self.searched,
            choice=problem.scan.choice,
        )
        text = np.frombuffer(json.dumps(asdict(manifest)).encode(), np.uint8)
        with replacing(self.folder / CHECKPOINT_NAME) as partial, partial.open("wb") as file:
            write_arrays(file, arrays | {"manifest": Streamed.of(text)})
