"""Saving a run so that any number of ranks can continue it exactly.

`state.npz` holds the shared tensors and a JSON manifest, which names the folder of per-frame state that
belongs to it. That folder is written first and `state.npz` is replaced last, so at any moment one whole
checkpoint stands.
"""

import json
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter

from ptyrecon.io.files import replacing
from ptyrecon.io.folder import CHECKPOINT_NAME, FRAME_STATE_PATTERN
from ptyrecon.messages import InputError
from ptyrecon.model.model import EXTRAS
from ptyrecon.train.frame_store import FrameStore
from ptyrecon.train.progress import Progress
from ptyrecon.train.trainer import Trainer

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    format_version: int
    global_batch_size: int
    identity: dict[str, Any]  # what must not change, by the name that a message gives it
    stages: list[dict[str, Any]]
    progress: Progress
    frame_folder: str
    room_px: int = 0  # around the canvas, for positions to move in
    extras: tuple[str, ...] = ()  # which of positions, flux and background the model has
    calibration: dict[str, Any] = field(default_factory=dict)  # what was found for `auto`


@contextmanager
def _opened(run: Path) -> Iterator[np.lib.npyio.NpzFile]:
    path = run / CHECKPOINT_NAME
    try:
        with np.load(path, allow_pickle=False) as arrays:
            yield arrays
    except (OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"the checkpoint {path} is damaged: {' '.join(str(error).split()):.200}. "
            "Start again with --overwrite, or from the last recon.h5 with model.start_from."
        ) from None


def read_manifest(run: Path) -> Manifest:
    with _opened(run) as arrays:
        tree = json.loads(arrays["manifest"].tobytes())
        if tree["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"the checkpoint in {run} has format {tree['format_version']}. Upgrade ptyrecon to resume it."
            )
        return TypeAdapter(Manifest).validate_python(tree)


def _frame_store(trainer: Trainer, run: Path, name: str) -> FrameStore:
    return FrameStore((run / CHECKPOINT_NAME).with_name(name), trainer.problem.partition, trainer.ranks.rank)


def save_checkpoint(
    trainer: Trainer, run: Path, identity: dict[str, Any], room_px: int, calibration: dict[str, Any]
) -> None:
    """On all ranks together."""
    ranks, frame_state = trainer.ranks, trainer.state.engine.frame_state()
    # A name of its own, so that a straggler from an earlier job cannot write into it.
    store = _frame_store(
        trainer, run, ranks.text_from(0, FRAME_STATE_PATTERN.replace("*", uuid.uuid4().hex[:12]))
    )
    if ranks.is_first:
        store.create(frame_state)
    ranks.barrier()
    store.write(frame_state)
    ranks.barrier()
    if not ranks.is_first:
        return
    stages = [stage.model_dump(mode="json") for stage in trainer.stages]
    batch_size = trainer.problem.partition.global_batch_size
    extras = tuple(trainer.problem.model.unknowns(EXTRAS))
    manifest = Manifest(
        FORMAT_VERSION,
        batch_size,
        identity,
        stages,
        trainer.progress,
        store.folder.name,
        room_px,
        extras,
        calibration,
    )
    arrays: dict[str, Any] = {
        name: tensor.cpu().numpy() for name, tensor in trainer.state.state_dict().items()
    }
    with replacing(run / CHECKPOINT_NAME) as partial, partial.open("wb") as file:
        np.savez(file, manifest=np.frombuffer(json.dumps(asdict(manifest)).encode(), np.uint8), **arrays)
    for outdated in set(store.folder.parent.glob(FRAME_STATE_PATTERN)) - {store.folder}:
        shutil.rmtree(outdated, ignore_errors=True)


def load_checkpoint(trainer: Trainer, run: Path, manifest: Manifest) -> None:
    with _opened(run) as arrays:
        saved = {name: torch.from_numpy(arrays[name]) for name in arrays if name != "manifest"}
        trainer.state.restore(saved)
        store = _frame_store(trainer, run, manifest.frame_folder)
        store.read_into(trainer.state.engine.frame_state())
