"""Choosing a run's folder, and the names in it."""

from dataclasses import dataclass
from pathlib import Path

from ptyrecon.messages import InputError

DESIGN_NAME = "resolved.hpar.yaml"
LOG_NAME = "train.log"
SUMMARY_NAME = "sum_train.yaml"
RESULT_NAME = "recon.h5"
FIGURE_NAME = "recon.png"
REPORT_NAME = "report.html"
HALF_NAME = "checkpoint/half-*"
TILES_NAME = "checkpoint/tiles"
BOARD_NAME = "tb"
CHECKPOINT_NAME = "checkpoint/state.npz"
FRAME_STATE_PREFIX = "frames-"
EXPORT_NAME = "export"
EXPORT_KINDS = ("tiff", "hspy", "mrc", "nxtomo", "cxi", "ptychodus", "figure")
# Of a series alone.
SCANS_NAME = "scans"
STACK_NAME = "stack.h5"
VOLUME_NAME = "volume.h5"
JOINT_NAME = "joint"
SPECTRUM_NAME = "spectrum.csv"
SHARED_NAME = "shared.h5"


@dataclass(frozen=True)
class FolderChoice:
    """What the command line asks for."""

    exp_name: str | None = None
    exact_path: str | None = None
    overwrite: bool = False
    resume: bool = False

    def __post_init__(self) -> None:
        if self.resume and self.overwrite:
            raise InputError("--resume continues a run and --overwrite replaces it. Choose one.")

    @property
    def is_numbered(self) -> bool:
        return not (self.exp_name or self.exact_path or self.overwrite or self.resume)

    def preferred(self, base_path: str, design_name: str) -> Path:
        path = Path(self.exact_path or Path(base_path) / (self.exp_name or design_name))
        if any("\ud800" <= char <= "\udfff" for char in path.name):
            raise InputError(f"the run's name, {path.name}, is not UTF-8 text. Choose another --exp-name.")
        return path
