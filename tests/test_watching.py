"""A run seen while it goes: previews, and Python's callback on arrays in memory."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import yaml
from running import _patched, train
from scans import make_scan

import ptyrecon
from ptyrecon.run.pictures import PreviewClock

RELOAD = 'http-equiv="refresh"'


def reconstruct_in_memory(scan, draw=False, changes=None, **options):
    design = yaml.safe_load(scan.write().read_text())
    del design["data"]
    Path("scan.h5").unlink()
    with _patched(draw):
        return ptyrecon.reconstruct_arrays(
            scan.frames,
            scan.positions_m,
            design=design | (changes or {}),
            folder="memory",
            device="cpu",
            verbosity=0,
            **options,
        )


def test_arrays_give_what_their_file_gives_and_the_callback_sees_each_epoch():
    scan = make_scan()
    scan.write()
    from_file = train()
    frames = scan.frames.copy()
    seen = []
    result = reconstruct_in_memory(
        scan, callback=lambda epoch: seen.append((epoch.number, epoch.figures["loss"], epoch.object))
    )
    np.testing.assert_array_equal(result.object, from_file.arrays["object"])
    np.testing.assert_array_equal(scan.frames, frames)
    history = result.summary["history"]
    assert [each[:2] for each in seen] == [(entry["epoch"], entry["loss"]) for entry in history]
    assert not np.array_equal(seen[0][2], seen[1][2])


def test_a_callback_stops_a_run_that_then_resumes_to_the_same_end():
    scan = make_scan()
    scan.write()
    unbroken = train()
    assert reconstruct_in_memory(scan, callback=lambda _: True).summary["epochs_done"] == 1
    resumed = reconstruct_in_memory(scan, resume=True)
    np.testing.assert_allclose(resumed.object, unbroken.arrays["object"], atol=1e-6)


def test_a_callbacks_own_exception_reaches_the_caller_and_loses_nothing():
    with pytest.raises(ZeroDivisionError):
        reconstruct_in_memory(make_scan(), callback=lambda _: 1 / 0)
    assert ptyrecon.open_result("memory").summary["epochs_done"] == 1


def test_the_page_reloads_itself_only_while_the_run_goes():
    pages = []

    def read_page(_):
        if Path("memory/report.html").exists():
            pages.append(Path("memory/report.html").read_text())

    changes = {"preview_interval": "0.001 s", "train_conf": {"epochs": 2}, "batch_size": 1000}
    reconstruct_in_memory(make_scan(), draw=True, changes=changes, callback=read_page)
    assert RELOAD in pages[-1]
    assert "data:image" in pages[-1]
    assert RELOAD not in Path("memory/report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("drawing_s", [0.1, 2, 60])
def test_previews_take_a_small_share_of_a_run_however_slow_they_are(drawing_s):
    with mock.patch("ptyrecon.live.pacing.time") as time:
        time.monotonic.return_value = 0
        clock = PreviewClock(None)
        while time.monotonic() < 36_000:
            time.monotonic.return_value += 1
            if clock.is_due:
                with clock.drawing():
                    time.monotonic.return_value += drawing_s
    assert 10 * drawing_s < clock.spent_s < 0.03 * 36_000


@pytest.mark.parametrize("run_s", [31, 54, 71, 130, 600])
def test_previews_take_a_small_share_of_a_short_run_too(run_s):
    drawing_s = 1.5
    with mock.patch("ptyrecon.live.pacing.time") as time:
        time.monotonic.return_value = 0
        clock = PreviewClock(None)
        for left_s in reversed(range(run_s)):
            time.monotonic.return_value += 1
            if clock.is_worth_drawing(left_s):
                with clock.drawing():
                    time.monotonic.return_value += drawing_s
    assert clock.spent_s < 0.03 * run_s
    assert clock.spent_s > 0 or run_s < 100
