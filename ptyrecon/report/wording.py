"""The summary's figures in words and with units, for the terminal and the report alike."""

import math
from collections.abc import Mapping
from typing import Any

from ptyrecon.design.units import format_length

LABELS = {
    "val_loss": "held-out loss",
    "val_misfit": "held-out misfit",
    "fitted_misfit": "misfit of the fitted pixels, as in the epochs",
    "chi2": "residuals over shot noise",
    "nrmse": "error against the truth",
    "resolution_limit": "resolution limited by",
    "kind": "empty space",
    "share": "its share of the scan",
    "phase_rms_rad": "RMS of its phase",
    "amplitude_rms": "RMS of its amplitude",
    "load_s": "reading the frames",
    "calibrate_s": "calibrating",
    "train_s": "fitting, with calibration and trials",
    "tiles_s": "fitting and joining the tiles",
    "search_s": "trials",
    "comm_s": "messages between ranks",
    "preview_s": "previews",
    "frames_per_s": "frames a second",
    "sent_bytes_per_step": "bytes sent a step",
    "center": "beam's pixel",
    "crop": "size as cropped",
    "bin": "binning",
    "fly_moments": "moments of an exposure",
    "spectrum_weights": "weights of the colours",
    "marked_pixels": "pixels that hold a marker",
    "unchosen_frames": "frames not chosen",
    "masked_frames": "frames partly masked",
    "scan_rotation_deg": "scan's rotation",
    "defocus_yx_m": "defocus along y and x",
    "descan_bowl_rad": "bowl taken for descan",
    "affine": "map of the positions",
    "jitter_rms_px": "RMS move beyond that",
    "jitter_rms_m": "RMS move beyond that",
    "led_move_m": "mean move of the LEDs",
    "led_shift_m": "shift of the LEDs",
    "unexplained": "share of the contrast that is unexplained",
    "flux_rms": "RMS of the flux",
    "beam_shift_rms_px": "RMS shift of the beam",
    "background_counts": "background counts a frame",
    "axis_tilt_deg": "tilt of the axis",
    "two_step_resolution_m": "resolution of the two-step volume",
    "joint_reason": "fitted jointly, since",
    "joint_gain": "share of the held-out loss that this took away",
    "joint_gain_error": "its standard error",
    "joint_chi2": "its residuals over shot noise",
    "joint_epochs": "its epochs",
    "joint_train_s": "its time",
}
# By the end of a key. Lengths get the unit that suits their size.
UNITS = {"_s": " s", "_px": " px", "_deg": "°", "_rad": " rad", "_mrad": " mrad", "_ev": " eV", "_m": ""}
# What says that nothing was done, beside zero and nothing.
NEUTRAL = {"bin": 1, "gain": 1, "stored_as": "counts"}
VERDICTS = {
    "sound": "no check found a fault",
    "doubtful": "the image may be partly wrong",
    "wrong": "do not use this image",
}


def printable(value: object, digits: int = 4) -> str:
    """Text that cannot steer a terminal."""
    if isinstance(value, list):
        return f"[{', '.join(printable(each, digits) for each in value)}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{printable(key)}: {printable(each)}' for key, each in value.items())}}}"
    text = f"{value:.{digits}g}" if isinstance(value, float) else str(value)
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def _with_unit(value: Any, ending: str) -> str:
    if isinstance(value, list) and ending:
        return " and ".join(_with_unit(each, ending) for each in value)
    if ending == "_m" and isinstance(value, int | float) and math.isfinite(value):
        return format_length(value, 3)
    if ending == "_deg" and isinstance(value, float):
        return f"{value:.2f}°"
    if isinstance(value, float) and 1e4 <= abs(value) < 1e9:
        value = round(value)
    return "yes" if value is True else printable(value, 3 if ending else 4) + UNITS.get(ending, "")


def in_words(values: Mapping[str, Any]) -> dict[str, str]:
    """A section of a summary, without the entries that have nothing to say."""
    words = {}
    for key, value in values.items():
        if not value or value == NEUTRAL.get(key) or key == "aberrations":
            continue
        ending = next((each for each in UNITS if key.endswith(each) and "_per_" not in key), "")
        words[LABELS.get(key, printable(key).removesuffix(ending).replace("_", " "))] = _with_unit(
            value, ending
        )
    return words


def sentence(values: Mapping[str, Any]) -> str:
    return "; ".join(f"{label} {text}" for label, text in in_words(values).items())


def aberrations_in_words(aberrations: Mapping[str, float]) -> dict[str, str]:
    """By Krivanek's names, each with its angle."""
    words = {name: format_length(size, 3) for name, size in aberrations.items() if name.startswith("C")}
    for name in words:
        if (angle_rad := aberrations.get(name.replace("C", "phi"))) is not None:
            words[name] += f" at {math.degrees(angle_rad):.0f}°"
    return words


def timing_in_words(timing: Mapping[str, Any], world_size: int) -> dict[str, str]:
    return in_words({key: value for key, value in timing.items() if world_size > 1 or key != "comm_s"})


def gain_in_words(gain: float, error: float) -> str:
    """Of a trial. It is -1 if the trial failed."""
    if gain <= -1 and not error:
        return "it could not be run"
    if gain <= error:
        return "the held-out pixels fit no better"
    return f"the held-out pixels fit {100 * gain:.1f}% ± {100 * error:.1f}% better"


def outcome_of(entry: Mapping[str, Any]) -> str:
    """Of an entry of the summary's `search`."""
    was_chosen = entry.get("reason")
    fate = "Kept" if entry["kept"] else "The run was not free to keep it" if was_chosen else "Not kept"
    why = gain_in_words(entry["gain"], entry["gain_error"]) if entry["gain"] else entry.get("reason")
    return f"{fate}: {why[0].lower()}{why[1:]}." if why else f"{fate}."


def verdict_text(grade: str, cause: str | None) -> str:
    return f"Verdict: {grade}; {VERDICTS[grade]}." + (f" Likeliest cause: {cause}." if cause else "")
