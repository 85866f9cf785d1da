from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from running import invoke, refusal, train
from scipy import special

from ptyrecon.crystals.files import read_crystal
from ptyrecon.crystals.potential import projected_potential_va, scattering_factor_a
from ptyrecon.design.paths import shipped_designs
from ptyrecon.messages import InputError
from ptyrecon.physics.optics import electron_wavelength_m, interaction_rad_per_va

MUSTEM = (shipped_designs() / "PTO3.xtl").read_text()
VESTA = """TITLE rock salt
CELL
 5.64 5.64 5.64 90 90 90
SYMMETRY NUMBER 225
SYMMETRY LABEL F m -3 m
ATOMS
NAME X Y Z
Na1 0 0 0
Cl 1/2 0.5 0.5
EOF
"""
CIF = """data_sheet
_cell_length_a 2.46(1)
_cell_length_b 2.46
_cell_length_c 3.35
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 120
_symmetry_space_group_name_H-M 'P 6/m m m'
loop_
_atom_site_label
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
_atom_site_occupancy
_atom_site_B_iso_or_equiv
C1 0.33333 0.66667 0 0.5 0.79
"""
SMALL = (
    "--set=simulate={scan_shape: 10, frame_shape: 48, object: {thickness: 8.304 A}, probe: {defocus: -50 A}}",
    "--set=geometry.angular_pixel=2.2 mrad",
    "--set=model={object: {slices: 2, thickness: 8.304 A}, probe: {defocus: -40 A}}",
    "--set=train_conf.stages=[{epochs: 7}, {engine: neural, epochs: 2}]",
    "--set=batch_size=4",
)


def crystal_of(text):
    Path("crystal.txt").write_text(text, encoding="utf-8", newline="")
    return read_crystal(Path("crystal.txt"), "key")


@pytest.mark.parametrize(
    "text",
    [
        MUSTEM.replace("90 90 90\n", "90 90 90\n300.\n"),
        "\ufeff" + MUSTEM.replace("\n", "\r\n\r\n").replace(" ", "\t"),
        MUSTEM.replace("0.009", "0.90000D-02 2")
        .replace(" 82 ", " 82.000 ")
        .replace("0.0 0.0 0.0", "1. 0 1.0"),
        MUSTEM.replace("PbTiO3, tetragonal", "") + "PDOS\nSi\n28.0855\n",
        MUSTEM.replace(".", ","),
        MUSTEM.replace(" ", ", ").replace("\n3\n", "\n3 ! types\n"),
    ],
)
def test_a_mustem_file_as_people_save_it(text):
    clean, found = crystal_of(MUSTEM), crystal_of(text)
    assert (clean.lengths_a, clean.numbers.tolist()) == ((3.904, 3.904, 4.152), [82, 22, 8, 8, 8])
    for name, value in vars(clean).items():
        np.testing.assert_array_equal(getattr(found, name), value)


def test_symmetry_is_expanded():
    assert (
        sorted(crystal_of(VESTA).numbers) == sorted(crystal_of(VESTA.lower()).numbers) == [11] * 4 + [17] * 4
    )
    sheet = crystal_of(CIF)
    assert (sheet.numbers.tolist(), sheet.occupancies.tolist()) == ([6, 6], [0.5, 0.5])
    unlabelled = crystal_of(CIF.replace("_atom_site_label", "_atom_site_type_symbol").replace("C1 ", "C "))
    assert unlabelled.numbers.tolist() == [6, 6]
    assert sheet.displacements_a2 == pytest.approx([0.01] * 2, rel=0.01)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1: the file ends here"),
        (MUSTEM.replace("4.152 90 90 90", "4.152"), "line 2: expected the cell"),
        (MUSTEM.replace("3.904 3.904", "3.9e-10 3.9e-10"), "line 2: the sides must be"),
        (MUSTEM.replace("1 82 ", "1 182 "), "line 5: Z must be"),
        (MUSTEM.replace("1 22 1.0", "1 22 100"), "line 8: the occupancy"),
        (MUSTEM.replace("0.5 0.538", "0.5 O.538"), "line 9: expected x y z of Ti"),
        (MUSTEM.replace("3 8 ", "4 8 "), "line 14: the file ends here, before x y z of O atom 4 of 4"),
        (MUSTEM.replace("3 8 ", "2 8 "), "line 14: more atoms follow"),
        (MUSTEM.replace("\n3\n", "\n2\n"), "line 10: more atoms follow"),
        (MUSTEM.replace("3 8 ", "1e9 8 "), "line 11: the count must"),
        (VESTA.replace("Cl ", "Xx "), "line 9: 'Xx' is no known element"),
        (VESTA.replace("EOF\n", ""), "line 9: the file ends here"),
        (CIF.replace("_cell_length_b 2.46", "_cell_length_b ?"), "line 3: _cell_length_b is missing"),
        (CIF.replace(" 0.79", ""), "line 9"),
        (CIF.replace("loop_", "_symmetry_Int_Tables_number -\nloop_", 1), "line 8: its symmetry"),
        (CIF.replace("P 6/m m m", "Q 7"), "line 8: its space group"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(text, cause):
    with pytest.raises(InputError) as refused:
        crystal_of(text)
    assert f"crystal.txt, {cause}" in str(refused.value)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([MUSTEM, VESTA, CIF]),
    st.integers(0, 400),
    st.integers(0, 9),
    st.text("0123456789 .,-e\n/?x'", max_size=5),
)
def test_any_damage_is_read_or_refused(text, start, length, patch):
    start %= len(text)
    with suppress(InputError):
        assert np.isfinite(crystal_of(text[:start] + patch + text[start + length :]).fractions).all()


@pytest.mark.parametrize(
    ("name", "a", "atoms"),
    [
        ("xtl/Al3Li.xtl", 3.972, 4),
        ("xtl/Al_110.xtl", 4.0496, 2),
        ("xtl/Si100-vesta.xtl", 5.43, 8),
        ("xtl/Si3N4_betaphase.xtl", 7.606, 28),
        ("xtl/Si_110.xtl", 3.8391655, 4),
        ("xtl/Si_110_pdos.xtl", 3.8391655, 4),
        ("xtl/SrTiO3.xtl", 3.905, 5),
        ("xtl/SrTiO3ion.xtl", 3.905, 5),
        ("cif/SrTiO3.cif", 3.94513, 5),
        ("cif/LCO.cif", 2.92, 12),
    ],
)
def test_files_that_other_programs_wrote(shared, name, a, atoms):
    crystal = read_crystal(shared / "data/formats" / name, "key")
    assert (crystal.lengths_a[0], len(crystal.numbers)) == (
        a,
        atoms,
    )


def test_the_interaction_constant_matches_the_tables():
    for energy_ev, expected in ((100e3, 9.244e-4), (300e3, 6.526e-4)):
        assert interaction_rad_per_va(electron_wavelength_m(energy_ev)) == pytest.approx(expected, rel=2e-4)


def test_a_hexagonal_cell_equals_its_atoms_summed_in_real_space():
    sheet, y, x = crystal_of(CIF), np.linspace(-1, 3, 9), np.linspace(5, 9, 11)
    potential, order = projected_potential_va(sheet, y, x, 12, 3 * 3.35, 6)
    assert order.tolist() == [1, 0] * 3 and not potential[0].any()
    k = np.linspace(0, 12, 2001)
    factor = scattering_factor_a(6, k**2) * np.exp(-2 * np.pi**2 * sheet.displacements_a2[0] * k**2)
    radii = np.linspace(0, 5, 2001)
    profile = 47.8776 * 2 * np.pi * (special.j0(2 * np.pi * np.outer(radii, k)) @ (k * factor)) * k[1]
    expected = 0
    for a, b in (np.indices((13, 13)).reshape(2, -1).T[:, None] - 5 + sheet.fractions[:, :2]).reshape(-1, 2):
        distances = np.hypot(y[:, None] - 2.46 * b * 3**0.5 / 2, x - 2.46 * (a - b / 2))
        expected += 0.5 * np.interp(distances, radii, profile, right=0)
    np.testing.assert_allclose(potential[1], expected, atol=2e-3 * expected.max())


@pytest.mark.slow
def test_a_simulated_crystal_gives_back_its_potential_and_defocus():
    assert invoke("simulate", "--design=pto3", "--out=made", *SMALL).exit_code == 0
    by_file = train(design="made", folder="file", draw=True)
    assert by_file.summary["final"]["nrmse"] < 0.15
    assert by_file.summary["refinement"]["defocus_m"] == pytest.approx(-50e-10, abs=4e-10)
    potential_va = by_file.arrays["phase"].sum(0) / 6.526e-4
    np.testing.assert_allclose(by_file.arrays["projected_potential"], potential_va, rtol=1e-3)

    shifted = MUSTEM.replace("0.0 0.0 0.0", "0.45 0.4 0").replace("0.5 0.5 ", "0.95 0.9 ")
    Path("shifted.xtl").write_text(shifted.replace("0.5 0.0 ", "0.95 0.4 ").replace("0.0 0.5 ", "0.45 0.9 "))
    again = (
        "--set=model={start_from: file, probe: {defocus: null, semiangle: null}}",
        "--set=train_conf.stages=[{epochs: 0}]",
    )
    by_crystal = train(*again, "--set=truth={file: null, crystal: shifted.xtl}", design="made")
    assert by_crystal.summary["final"]["nrmse"] == pytest.approx(by_file.summary["final"]["nrmse"], abs=0.02)


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("simulate.crystal=tilted.xtl", "cannot be sliced along c"),
        ("simulate.crystal=none.xtl", "cannot read"),
        ("geometry.radiation=photon", "acts on electrons"),
        ("simulate.object.thickness=null", "needs simulate.object.thickness"),
        ("simulate.dose=1e5", "has no unit"),
    ],
)
def test_what_cannot_be_simulated_is_refused(assignment, cause):
    Path("tilted.xtl").write_text(MUSTEM.replace("90 90 90", "90 101 90"))
    assert cause in refusal("simulate", "--design=pto3", "--out=made", "--set", assignment)


def test_summit_gives_each_of_30_ranks_one_beam():
    output = invoke(
        "train", "--design=pto3", "--facility=summit", "--dry-run", "--world-size=30", *SMALL[:3]
    ).output
    assert "# global_batch_size: 30\n# local_batch_size: 1\n" in output


@pytest.mark.slow
def test_the_light_that_scales_a_penalty_does_not_run_away_at_a_low_dose():
    probe = {"semiangle": "21.4 mrad", "defocus": "-70 A"}
    specimen = {"thickness": "33.216 A"}
    scan = {"frame_shape": 32, "scan_shape": 12, "counts_per_frame": 1000}
    design = {
        "simulate": {"crystal": "PTO3.xtl", "object": specimen, "probe": probe} | scan,
        "geometry": {"energy": "300 kV", "angular_pixel": "2.8 mrad", "scan_step": "0.5 A"},
        "model": {"object": specimen | {"slices": 4}, "probe": probe | {"modes": 1}},
        "train_conf": {"epochs": 15, "regularize": {"tv": True}},
    }
    Path("PTO3.xtl").write_text(MUSTEM)
    Path("scan.hpar.yaml").write_text(yaml.safe_dump(design))
    train()
    with np.load("run/checkpoint/state.npz") as state:
        assert np.square(state["model.probe.value"]).sum() < 1.5 * scan["counts_per_frame"]
