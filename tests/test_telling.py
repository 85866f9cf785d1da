"""What a scientist sees: the terminal, the report, a figure, and where each came from."""

import re
from pathlib import Path
from unittest import mock

import h5py
import mrcfile
import pytest
import tifffile
from PIL import Image
from rsciio.hspy import file_reader
from running import invoke, refusal, train
from scans import make_scan

import ptyrecon
from ptyrecon.run import preparation
from ptyrecon.selection.trial_runner import TrialRunner

ELECTRONS = (
    "--set=geometry={radiation: electron, wavelength: 1.96875 pm, object_pixel: 17.35555555556 pm}",
    "--set=model={object: {slices: 2, thickness: 20.4 A}, probe: {defocus: 5 nm}}",
    "--set=data.position_unit=mm",
)


def test_the_summary_the_report_and_every_export_say_what_made_them(monkeypatch):
    make_scan().write()
    monkeypatch.setattr("sys.argv", ["-", "train", "--design", "my scan"])
    origin = train(draw=True).summary["provenance"]
    assert (origin["version"], origin["command"]) == (
        ptyrecon.__version__,
        "ptyrecon train --design 'my scan'",
    )
    for kind in ("tiff", "hspy", "mrc", "cxi", "figure"):
        for _ in range(1 + (kind == "figure")):  # it knows its own files
            assert invoke("export", "run", f"--to={kind}").exit_code == 0
    with (
        tifffile.TiffFile("run/export/phase.tif") as tiff,
        mrcfile.open("run/export/projected_phase.mrc") as mrc,
        h5py.File("run/export/recon.cxi") as cxi,
    ):
        texts = [
            tiff.imagej_metadata["Info"],
            " ".join(mrc.get_labels()),
            cxi["entry_1/process_1/comments"].asstr()[()],
            file_reader("run/export/projected_phase.hspy")[0]["metadata"]["General"]["notes"],
            Image.open("run/export/phase.png").info["Description"],
            Path("run/export/phase.pdf").read_text("latin-1"),
            *(Path("run", name).read_text() for name in ("export/phase.svg", "report.html", "train.log")),
        ]
    assert all(origin["date"] in text and "ptyrecon train" in text for text in texts)
    words = re.findall(r"<text[^>]*>([^<]*)", Path("run/export/phase.svg").read_text())
    assert {"Phase (rad)", "50 nm"} <= set(words)

    page = re.sub(r"(?s)<details>.*|<[^>]*>", " ", Path("run/report.html").read_text())
    assert not re.search(r"\b\w+_(s|m|px|rad|pixels|frames)\b", page)


def test_hyperspy_gets_the_beams_energy_and_the_slices_depths_as_the_report_has_them():
    make_scan().write()
    train(*ELECTRONS, "--epochs=1", draw=True)
    invoke("export", "run", "--to=hspy")
    (signal,) = file_reader("run/export/phase_slices.hspy")
    assert signal["metadata"]["Acquisition_instrument"]["TEM"]["beam_energy"] == pytest.approx(300, abs=0.01)
    assert (signal["axes"][0]["offset"], signal["axes"][0]["scale"]) == pytest.approx((0.51, 1.02))
    page = Path("run/report.html").read_text()
    assert "Slice 1, at 5.1 Å" in page
    assert page.count('<input type="range"') == 2


def test_summarize_fits_the_terminal_and_puts_the_verdict_first(monkeypatch):
    make_scan().write()
    train("--epochs=1", folder="runs/photons")
    train(*ELECTRONS, "--epochs=1", folder="runs/electrons")
    Path("runs/killed").mkdir()
    Path("runs/killed/train.log").touch()
    monkeypatch.setenv("COLUMNS", "80")
    for runs in ("runs/electrons", "runs"):
        shown = invoke("summarize", runs).output
        assert max(map(len, shown.splitlines())) <= 80
        assert re.search("(?m)^verdict", "\n".join(shown.splitlines()[:2]))
        assert "5555" not in shown
    assert all(word in shown for word in ("runs/photons", "runs/electrons", "not begun"))


def test_a_long_calibration_shows_in_a_fresh_folder_and_a_refusal_leaves_nothing():
    make_scan().write()
    seen = []

    def refuse(*_):
        seen.extend(Path("run", name).read_text() for name in ("report.html", "train.log"))
        raise ptyrecon.InputError("it cannot be found.")

    with (
        mock.patch.object(preparation, "calibrate", refuse),
        mock.patch("running._patched", mock.MagicMock()),
    ):
        refusal("train", "--design=scan", "--base-path=run", "--set=data.position_axes=auto")
    assert len(seen) == 2 and all("Finding data.position_axes" in text for text in seen)
    assert not Path("run").exists()


@pytest.mark.slow
def test_trials_are_counted_and_meanwhile_the_fit_so_far_shows():
    make_scan(flux=[0.8, 1.2] * 32).write(search="auto")
    pages = []
    run_trial = TrialRunner.run

    def watched(*arguments):
        outcome = run_trial(*arguments)
        pages.append(Path("run/report.html").read_text())
        return outcome

    with mock.patch.object(TrialRunner, "run", watched):
        train("--epochs=8", "--set=pin=[modes, slices, varying]", draw=True)
    assert "the best so far" in pages[0] and "data:image" in pages[0]
    assert re.search(r"Trial 1, in case .*: the held-out pixels fit", Path("run/train.log").read_text())
    assert "Kept: the held-out pixels fit" in Path("run/report.html").read_text()
