"""The resolution, the report, comparing runs, export and the Python interface."""

import csv
import io
import json
import re
from html.parser import HTMLParser
from itertools import count
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
import tifffile
from running import assert_same_run, invoke, refusal, summary_of, train
from scans import PIXEL_M, make_scan
from scipy import ndimage

import ptyrecon
from ptyrecon.analysis.resolution import ring_correlation
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.io.result import Reconstruction
from ptyrecon.run.resolution import interleaved_halves


@pytest.fixture(autouse=True)
def scan(own_folder_and_no_launcher):
    (scan := make_scan()).write()
    return scan


@pytest.mark.parametrize("cutoff", [0.1, 0.25, 1])
def test_the_ring_correlation_finds_where_two_images_stop_agreeing(cutoff):
    random, (y, x) = np.random.default_rng(0), np.indices((200, 200))
    is_shared = np.hypot(*np.meshgrid(*[np.fft.fftfreq(200)] * 2)) < cutoff
    common = np.fft.fft2(random.normal(size=(200, 200))) * is_shared
    positions_m = PIXEL_M * np.array([[10, 10], [10, 190], [190, 10], [190, 190]])

    def half(shift_px, ramp):
        phase = 0.3 * np.fft.ifft2(ndimage.fourier_shift(common, shift_px)).real + random.normal(
            0, 0.03, y.shape
        )
        wave = np.exp(1j * (phase + ramp * (y - 2 * x)))[None]
        return Reconstruction(wave, np.angle(wave), False, wave, positions_m, (PIXEL_M, PIXEL_M), (0, 0))

    found = ring_correlation(half((0, 0), 0), half((2.5, -1.4), 0.1))
    assert found.resolution_m == pytest.approx(max(1, 0.5 / cutoff) * PIXEL_M, rel=0.2, abs=0)
    assert found.is_pixel_limited == (cutoff == 1)


def test_the_halves_share_no_frame_and_each_covers_the_scan():
    positions = np.indices((16, 16)).reshape(2, -1).T.astype(float)
    first, second = interleaved_halves(np.arange(256), positions, 0)
    assert sorted([*first, *second]) == list(range(256))
    assert np.ptp(np.histogram2d(*positions[first].T, 4, [[-0.5, 15.5]] * 2)[0]) <= 2


@pytest.mark.slow
def test_the_resolution_is_coarser_at_a_low_dose():
    resolutions_m = []
    for counts in (1e7, 2e3):
        make_scan((32, 32), (13, 13), counts=counts, step_px=2.5).write()
        resolutions_m.append(train("--frc", "--epochs=6", "--overwrite").summary["final"]["resolution_m"])
    assert PIXEL_M <= resolutions_m[0] < 0.7 * resolutions_m[1]


def test_the_resolution_survives_stops_in_both_halves():
    flags, halves_begun = ("--frc", "--set=batch_size=16", "--epochs=3"), set()
    for attempt in count():
        asked = count(-7)
        with mock.patch.object(StopRequest, "__bool__", lambda _, asked=asked: next(asked) > 0):
            if (
                invoke(
                    "train", "--design=scan", "--base-path=run", "--device=cpu", "--resume", *flags
                ).exit_code
                == 0
            ):
                break
        assert attempt < 40 and "resolution_m" not in summary_of("run")["final"]
        halves_begun.add(len(list(Path("run/checkpoint").glob("half-*"))))
    assert halves_begun >= {1, 2}
    assert_same_run(train(*flags, "--resume"), train(*flags, folder="unbroken"), 0)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_is_whole_needs_nothing_else_and_keeps_names_as_text():
    name = '<script>alert("x")<script> & $y$'
    model = "--set=model={object: {slices: 2, thickness: 1 um}, probe: {modes: 2}}"
    train(
        "--frc", f"--exp-name={name}", model, "--set=train_conf.refine=[object, probe, positions]", draw=True
    )
    page = Page("run/report.html")
    assert not {tag for tag, _ in page.tags} & {"script", "link", "iframe", "a"} and name in page.text
    pictures = {given["alt"]: given["src"] for tag, given in page.tags if tag == "img"}
    assert all(source.startswith("data:image/png;base64,") for source in pictures.values())
    for part in (
        "Phase",
        "Amplitude",
        "Slice 2",
        "Mode 2",
        "Spectrum",
        "Convergence",
        "ring corr",
        "measured",
        "modelled",
        "the detector",
        "the scan",
        "corrections",
    ):
        assert any(part in title for title in pictures), part
    assert (
        page.text.index("not_converged")
        < page.text.index("Phase")
        < page.text.index("frames a second")
        < page.text.index("batch_size:")
    )


def test_an_interrupted_run_has_a_report_that_says_so():
    asked = count(-20)
    with mock.patch.object(StopRequest, "__bool__", lambda _: next(asked) > 0):
        train(status=75, draw=True)
    assert "Stopped before its end" in Page("run/report.html").text


def test_summarize_ranks_runs_and_marks_those_that_are_damaged_or_apart():
    held_out = "--set=data.validation_fraction=0.2"
    for epochs in (1, 6, 3):
        train(held_out, f"--epochs={epochs}", folder=f"sweep/=task {epochs}")
    train(held_out, "--set=seed=1", "--epochs=1", folder="sweep/deeper/other")
    Path("sweep/broken").mkdir()
    Path("sweep/broken/sum_train.yaml").write_text("format_version: 1\nfinal: [")
    rows = json.loads(invoke("summarize", "sweep", "--format=json").output)
    comparable = [row for row in rows if row["comparable"]]
    assert [row["settings"] for row in comparable] == [
        {"seed": 0, "train_conf.stages.0.epochs": n} for n in (6, 3, 1)
    ]
    assert (len(rows), rows[-1]["status"], rows[0]["val_loss"]) == (
        5,
        "damaged",
        summary_of("sweep/=task 6")["final"]["val_loss"],
    )
    table = invoke("summarize", "sweep").output
    assert re.search(r"other \*", table) and "Not comparable" in table and "cannot read sweep/broken" in table
    Path("sweep/=task 6").rename("=cmd")
    (first, _) = csv.DictReader(
        io.StringIO(invoke("summarize", "sweep/=task 3", "=cmd", "--format=csv").output)
    )
    assert (first["run"], float(first["val_loss"])) == ("'=cmd", rows[0]["val_loss"])
    assert "cannot read" in refusal("summarize", "sweep/broken")


def test_export_keeps_the_values_and_the_pixel_size():
    run = train(
        "--set=geometry.object_pixel=[10 nm, 11 nm]", "--set=model.object={slices: 2, thickness: 1 um}"
    )
    assert (
        invoke("export", "run", "--to=tiff").exit_code
        == invoke("export", "run/recon.h5", "--to=cxi").exit_code
        == 0
    )
    with tifffile.TiffFile("run/export/phase.tif") as file:
        np.testing.assert_array_equal(file.asarray(), run.arrays["phase"], strict=True)
        assert (file.imagej_metadata["unit"], file.pages[0].resolution) == (
            "nm",
            pytest.approx((1 / 11, 1 / 10)),
        )
    with h5py.File("run/export/recon.cxi") as file:
        np.testing.assert_array_equal(file["entry_1/data_1/data"], run.arrays["object"])
        np.testing.assert_array_equal(
            file["entry_1/sample_1/geometry_1/translation"][()][:, 1::-1], run.arrays["positions"]
        )
    assert "has no recon.h5" in refusal("export", ".", "--to=tiff")


def test_the_python_interface_gives_what_the_command_gives():
    design = ptyrecon.load_design(
        Path("scan"), overrides={"model.probe.modes": np.int64(2), "train_conf.lr.probe": 1e-1}
    )
    assert (design.name, design.to_dict()["model"]["probe"]["modes"]) == ("scan", 2)
    result = ptyrecon.reconstruct(design, device="cpu", verbosity=0)
    by_command = train("--set=model.probe.modes=2", "--set=train_conf.lr.probe=0.1")
    for opened in (result, ptyrecon.open_result("runs/scan/recon.h5")):
        np.testing.assert_array_equal(opened.object, by_command.arrays["object"])
        assert opened.summary["final"] == by_command.summary["final"]
    with pytest.raises(ptyrecon.InputError, match="already holds a run"):
        ptyrecon.reconstruct("scan", folder="run")
    with pytest.raises(ptyrecon.InputError, match="Did you mean 'modes'"):
        ptyrecon.load_design("scan", overrides={"model.probe.mode": 2})
    assert set(
        re.findall(r"ptyrecon\.(\w+)", (Path(__file__).parents[1] / "docs/python.md").read_text())
    ) == {*ptyrecon.__all__, "__all__"}
