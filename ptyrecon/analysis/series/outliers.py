"""The scans of a series that stand out from the rest."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ptyrecon.io.series_summary import ScanEntry

MIN_SCANS = 5
SIGMAS = 6
MAD_TO_SIGMA = 1.4826
NEIGHBOURS = 7  # a slow drift makes no outlier
# Each figure, its name in a sentence, and the least factor by which it must differ.
FIGURES = (
    ("chi2", "its residuals are", 1.3),
    ("counts_per_frame", "its counts are", 1.3),
    ("total_phase", "its total phase is", 1.05),
)


def find_outliers(entries: Sequence[ScanEntry], purpose: str) -> dict[str, str]:
    """By name, with the reason. The total phase is the same only from angle to angle."""
    reasons: dict[str, str] = {}
    for figure, subject, least_factor in FIGURES:
        known = [entry for entry in entries if getattr(entry, figure)]
        if len(known) < MIN_SCANS or (figure == "total_phase" and purpose != "tomography"):
            continue
        logs = np.log(np.abs([getattr(entry, figure) for entry in known]))
        departures = logs - ndimage.median_filter(logs, NEIGHBOURS, mode="mirror")
        limit = max(np.log(least_factor), SIGMAS * MAD_TO_SIGMA * np.median(abs(departures)))
        for entry, departure in zip(known, departures, strict=True):
            if abs(departure) > limit:
                reasons.setdefault(entry.name, f"{subject} {np.exp(departure):.3g} times the usual")
    return reasons
