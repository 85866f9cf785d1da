import math
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from running import invoke, refusal
from scans import make_scan

from ptyrecon.design.document import parse_yaml
from ptyrecon.design.loading import Overrides, load_design, shipped_facilities
from ptyrecon.design.units import ANGLE, ENERGY, LENGTH
from ptyrecon.design.validation import all_keys
from ptyrecon.messages import InputError

MINIMAL = "data: {file: scan.h5}\n"


def load(text=MINIMAL, *assignments, **overrides):
    Path("my.hpar.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_design("my", Overrides(assignments=assignments, **overrides))


@pytest.mark.parametrize(
    ("dimension", "text", "value"),
    [
        *[
            (LENGTH, text, 0.6e-10)
            for text in ("0.6 Å", "0.6 \u212b", "0.6 A", "0,6 angstrom", "60pm", "6e-2 NM")
        ],
        *[(LENGTH, text, 75e-6) for text in ("75 um", "75 \u00b5m", "75\u00a0\u03bcm", " 0,075 mm ")],
        *[(ENERGY, text, 3e5) for text in ("300 kV", "300 KeV", "300kev", "0.3 MeV", "3E5 eV")],
        (LENGTH, "\u22128 nm", -8e-9),
        (LENGTH, 0, 0),
        (ANGLE, "180°", math.pi),
        (ANGLE, "21.4 mrad", 0.0214),
    ],
)
def test_quantities_as_people_type_them(dimension, text, value):
    assert dimension.parse(text) == pytest.approx(value, rel=1e-12, abs=0)


@given(st.text(max_size=12) | st.from_regex(r"-?[0-9.,]{1,6}(e-?\d{1,3})? ?(m|mm|A|keV)?", fullmatch=True))
def test_a_quantity_is_refused_or_survives_being_written(text):
    try:
        quantity = LENGTH.parse(text)
    except ValueError as error:
        assert "convert" not in str(error)
    else:
        assert LENGTH.parse(quantity.text) == quantity


@given(st.text("ab:-[]{},&*!<?|'\"\t\n 1e.", max_size=40))
def test_any_text_is_parsed_or_refused_with_its_origin(text):
    try:
        parse_yaml(text, "origin")
    except InputError as error:
        assert str(error).startswith("origin")


def test_numbers_are_numbers():
    design = load(MINIMAL + "seed: 010\nbatch_size: 5e2\ntrain_conf: {lr: {object: 1e-3}}").design
    assert (design.seed, design.batch_size, design.train_conf.stages[0].lr.object) == (10, 500, 0.001)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files(encoding):
    text = MINIMAL + "geometry: {scan_step: 0.6 Å, radiation: Electron}\n"
    assert load(text.replace("\n", "\r\n").encode(encoding)).design == load(text).design


def test_later_layers_win():
    text = """
Defaults: {stage: &stage {epochs: 7, noise: poisson}}
data: {file: scan.h5}
seed: 1
batch_size: 1
model: {probe: {modes: 2, defocus: 1 mm}}
train_conf:
  stages: [*stage, *stage, {<<: *stage, epochs: 9}]
facility_conf:
  perlmutter:
    seed: 2
    batch_size: 2
    model: {probe: {modes: 3}}
    train_conf: {noise: gaussian, lr: {probe: 2}}
"""
    assert load(text).design.seed == 1
    changes = ("batch_size=3", "train_conf.stages.0.epochs=5", "train_conf.stages.2.epochs=1")
    design = load(text, *changes, facility="perlmutter", epochs=30).design
    assert (design.seed, design.batch_size, design.model.probe.modes, design.model.probe.defocus_m) == (
        2,
        3,
        3,
        1e-3,
    )
    stages = design.train_conf.stages
    assert [(stage.epochs, stage.full_step_epochs) for stage in stages] == [(5, 3), (7, 4), (30, 21)]
    assert {(stage.noise, stage.lr.probe) for stage in stages} == {("poisson", 2)}
    assert load(text, "facility_conf.perlmutter.seed=8", facility="perlmutter").design.seed == 8
    assert load(text, "model.probe.defocus=null").design.model.probe.defocus_m is None


def test_paths(tmp_path, monkeypatch):
    assert load(facility="perlmutter").design.base_path == str(tmp_path / "runs/ptyrecon")
    monkeypatch.setenv("SCRATCH", "/fast")
    assert load(facility="perlmutter").design.base_path == "/fast/ptyrecon"
    text = MINIMAL + "facility_conf: {mine: {data_path: $SCRATCH/raw$$}}"
    assert load(text, facility="mine").design.data.file == "/fast/raw$/scan.h5"
    Path("designs").mkdir()
    Path("designs/other.hpar.yaml").write_text(MINIMAL)
    Path("other").mkdir()  # a folder never matches
    assert load_design("other", Overrides()).design.data.file == str(tmp_path / "designs/scan.h5")
    Path("here.h5").touch()
    assert load_design("other", Overrides(data_name="here")).design.data.file == str(tmp_path / "here.h5")
    typed = load_design("other", Overrides(assignments=("model={start_from: here.h5}",))).design
    assert typed.model.start_from == str(tmp_path / "here.h5")


def test_every_shipped_facility_works_away_from_its_site(tmp_path):
    names = {"local", "perlmutter", "frontier", "polaris", "summit", "summitlogin", "crusher", "corigpu"}
    assert set(shipped_facilities()) == names
    assert all(Path(load(facility=name).design.base_path).is_relative_to(tmp_path / "runs") for name in names)


LAUGHS = "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9 if n else ''}x]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "my.hpar.yaml, line 1: the design is empty"),
        (MINIMAL + "seed: 1\nseed: 2", "line 3: 'seed' was already given on line 2"),
        ("data:\n\tfile: x", "line 2: YAML does not allow a tab"),
        (MINIMAL + "seed: !!python/object/apply:os.getcwd []", "line 2: could not determine a constructor"),
        (MINIMAL.encode() + b"# \xc5\n", "Save the design as UTF-8"),
        pytest.param("[" * 100_000, "limit of 32 levels", id="deep"),
        pytest.param(LAUGHS, "limit of 50000 values", id="laughs"),
        pytest.param("#" * 300_000, "limit of 256 KiB", id="large"),
        (MINIMAL + "seed: !!float", "does not fit its !! tag"),
        ("a: &a [*a]", "limit of 32 levels"),
        (
            MINIMAL + "model:\n  probe:\n    mods: 3",
            "line 4: model.probe.mods: unknown key. Did you mean 'modes'?",
        ),
        ("data: {flie: x}", "data.flie: unknown key. Did you mean 'file'?"),
        (MINIMAL + "energy: 8 keV", "There is a key geometry.energy"),
        (MINIMAL + "facility_conf: {perlmutter: {batchsize: 3}}", "perlmutter.batchsize: unknown key"),
        (MINIMAL + "geometry: {distance: 2}", "geometry.distance: 2 has no unit.*mm, um"),
        (MINIMAL + "geometry: {distance: 2 keV}", "'keV' is not a unit of length. Choose from: m, cm"),
        (MINIMAL + "geometry: {energy: 8 meV}", "'meV' is not a unit of energy"),
        (MINIMAL + "geometry:\n  distance: 1,500 mm", "could mean 1.500 or 1500"),
        (MINIMAL + "geometry: {distance: -2 m}", "must be above zero"),
        (MINIMAL + "geometry: {energy: 8 keV, wavelength: 1 A}", "energy or wavelength, not both"),
        (MINIMAL + "geometry: {distance: 2 m, object_pixel: 1 nm}", "each fix the pixel size"),
        ("data: {file: x, validation_fraction: 0,05}", "write decimals with a point"),
        (MINIMAL + "model: {probe: {modes:3}}", "space after the colon"),
        (MINIMAL + "model: {probe: {modes: yes}}", "expected a number"),
        (MINIMAL + "model: {object: {slices: 3}}", "Add model.object.thickness"),
        (
            MINIMAL + "train_conf: {stages: [{engine: adam}]}",
            "stages.0.engine: 'adam'.*Choose from: gradient",
        ),
        (MINIMAL + "const_local_batch: true", "batch_size: auto is global"),
        (MINIMAL + "batch_size: many", "integer or auto"),
        ("data: {file: x, position_axes: [x, x]}", "list y and x once each"),
        (
            "data: {file: $NOT_SET_ANYWHERE/x}",
            "data.file: the environment variable NOT_SET_ANYWHERE is not set",
        ),
        ("seed: 1", "there is no scan"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("assignment", "key"),
    [
        ("model.object.thickness=5 nm", "model.object.thickness"),
        ("train_conf={refine: object, lr: {probe: 2}}", "train_conf.stages.0.lr.probe"),
        ("train_conf={epochs: 3, stages: [{epochs: 4}]}", "train_conf.epochs"),
        ("train_conf.regularize.depth=true", "train_conf.stages.0.regularize.depth"),
        ("train_conf={engine: dm, noise: poisson}", "train_conf.stages.0.noise"),
        ("train_conf={engine: dm, refine: [object, flux]}", "train_conf.stages.0.refine:"),
        ("geometry.focus_to_sample=1 mm", "geometry.focus_to_sample"),
        ("data.mask_marks=bad", "data.mask_marks"),
    ],
)
def test_a_key_that_does_nothing_is_named(assignment, key):
    assert load().warnings == ()
    assert [warning.message.split()[0] for warning in load(MINIMAL, assignment).warnings] == [key]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--design=dmo"], "Did you mean 'demo'?"),
        (["--design=demo", "--facility=perlmuter"], "Did you mean 'perlmutter'? Choose from: local"),
        (["--design=demo", "--set=seed"], "expected key.path=value"),
        (["--design=demo", "--set=train_conf.stages.3.epochs=1"], "a number from 0 to 0"),
        (["--design=demo", "--world-size=4"], "only plans a --dry-run"),
        (["--design=demo", "--resume", "--overwrite"], "Choose one"),
    ],
)
def test_bad_flags(flags, message):
    assert message in refusal("train", *flags)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("changes", "world_size", "sizes"),
    [
        ([], 1, (2, 2)),
        ([], 8, (2, 1)),
        (["batch_size=13"], 4, (13, 4)),
        (["batch_size=3", "const_local_batch=true"], 4, (12, 3)),
        (["batch_size=1000"], 2, (64, 32)),
    ],
)
def test_dry_run_plans_the_batches(changes, world_size, sizes):
    make_scan().write()
    before = set(Path().iterdir())
    result = invoke(
        "train", "--design=scan", "--dry-run", f"--world-size={world_size}", *(f"--set={c}" for c in changes)
    )
    resolved = yaml.safe_load(result.stdout)
    derived = yaml.safe_load("\n".join(re.findall(r"^# (.*)", result.stdout, re.MULTILINE)))
    assert (derived["global_batch_size"], derived["local_batch_size"]) == sizes
    assert (resolved["batch_size"], resolved["const_local_batch"]) == (sizes[0], False)
    assert (f"batch_size: {world_size} would use them" in result.stderr) == (world_size > sizes[0])
    assert set(Path().iterdir()) == before


def test_the_manual_lists_exactly_the_keys():
    text = (Path(__file__).parents[1] / "docs/design.md").read_text()
    documented = set(re.findall(r"^\| `([\w.]+)` \|", text, re.MULTILINE))
    keys = {
        key
        for key in all_keys()
        if not key.startswith(("train_conf.stages.", "model.detector.blur.", "data.raw."))
        and not key.startswith(("data.positions.", "data.mask.", "data.dark.", "data.flat."))
    }
    leaves = {key for key in keys if not any(other.startswith(key + ".") for other in keys)}
    assert documented == leaves - {"train_conf.stages"} | {"Defaults", "facility_conf"}
