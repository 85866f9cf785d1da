"""Which scans a series has, and the tables of their angles and energies."""

import math
from pathlib import Path

import numpy as np
import pytest

from ptyrecon.data.scan_tables import MAX_LINES, read_scan_table
from ptyrecon.design.series_keys import SeriesKeys
from ptyrecon.design.units import ANGLE, ENERGY
from ptyrecon.messages import InputError
from ptyrecon.workflows.series.members import roster_of

ANGLES_DEG = [0.5, 45, -90.25]


def values_of(text, dimension=ANGLE):
    Path("table.txt").write_text(text, newline="")
    return read_scan_table(Path("table.txt"), dimension, "series.angles").values


def roster(files, wildcard="p*.h5", table=None, **keys):
    for name in files:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    if table:
        Path("table.txt").write_text(table)
        keys["angles"] = "table.txt"
    return roster_of(SeriesKeys(files=str(Path(wildcard).absolute()), purpose="tomography", **keys))


def angles_of(found):
    return {member.name: round(math.degrees(member.angle_rad), 6) for member in found.members}


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n45\n-90.25",
        "\ufeff0,5\r\n\r\n45\r\n−90,25\r\n",
        "0.5 deg\n45°\n-90.25 DEG\n",
        "# Run 12\nTomography of 3 cells\nAngle, deg\n0.5\n45\n-90.25\n",
        "file,angle\na.h5,0.5\nb.h5,45\nc.h5,-90.25\n",
        'file,angle\na.h5,"0,5"\nb.h5,45\nc.h5,"-90,25"\n',
        "Scan;Theta [°];Ring current\n7;0,5;400\n9;45;399,5\n12;-90,25;399\n",
        "scan\tangle\n-\tdeg\n7\t0.5\n9\t45\n12\t-90.25\n",
        "101 0.5\n102 45\n103 -90.25\n",
        "0, 0.5\n1, 45\n2, -90.25\n",
        "angle (rad)\n" + "\n".join(map(str, np.radians(ANGLES_DEG))),
    ],
)
def test_a_table_as_people_save_it(text):
    assert np.degrees(values_of(text)) == pytest.approx(ANGLES_DEG)


@pytest.mark.parametrize(
    "text", ["8800\n8850.5", "E (keV)\n8,8\n8,8505", "scan,energy\n1,8800\n2,8850.5", "8.8 keV\n8850.5 eV"]
)
def test_a_table_of_energies(text):
    assert values_of(text, ENERGY) == pytest.approx([8800, 8850.5])


def test_whole_numbers_under_two_names_are_two_columns():
    assert np.degrees(values_of("scan,angle\n7,0\n9,45\n12,90")) == pytest.approx([0, 45, 90])


@pytest.mark.parametrize(
    ("text", "dimension", "cause"),
    [
        ("0\n1.5\n3", ANGLE, "line 1: these could be deg or rad"),
        ("8.8\n8.9", ENERGY, "could be eV or keV"),
        ("energy (eV)\n8,800\n8,900", ENERGY, "line 2: the comma in '8,800' could be decimal or not"),
        ("101,0\n102,45\n103,90", ANGLE, "could be decimal or not"),
        ("101,0\n104,5\n109,10", ANGLE, "could be decimal or not"),
        ("10 0\n30 45\n70 90", ANGLE, "unclear which column"),
        ("angle (gon)\n0\n50", ANGLE, "the unit in"),
        ("0\nnan\n90", ANGLE, "line 2: expected a row"),
        ("n/a\n45\n90", ANGLE, "line 1: expected a row"),
        ("file,angle\np_0.h5,\np_1.h5,45", ANGLE, "line 2: expected a row"),
        ("angle\n", ANGLE, "no row holds an angle"),
        pytest.param("10\n" * (MAX_LINES + 1), ANGLE, "beyond the limit", id="too long"),
    ],
)
def test_an_unclear_table_is_refused(text, dimension, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        values_of(text, dimension)
    assert "table.txt" in str(refusal.value)


def test_files_come_in_natural_order_and_without_their_companions():
    found = roster(["p10.h5", "p2.h5", "p2.truth.h5", "p1.h5"], table="10\n20\n30")
    assert angles_of(found) == {"p1": 10, "p2": 20, "p10": 30}


def test_a_wildcard_over_folders_names_the_scans_by_them():
    found = roster(["s1/data.h5", "s2/data.h5"], "s*/data.h5")
    assert [member.name for member in found.members] == ["s1_data", "s2_data"]


def test_a_table_with_names_may_have_any_order_and_more_rows():
    found = roster(["p1.h5", "p4.h5"], table="P4.H5 40\np2.h5 20\n/elsewhere/p1.h5 10")
    assert angles_of(found) == {"p1": 10, "p4": 40}
    assert found.awaited == 1


@pytest.mark.parametrize(
    ("files", "table", "cause"),
    [
        (["p1.h5", "p2.h5", "p4.h5"], "10\n20\n30\n40", "have gaps"),
        (["p1.h5", "p3.h5"], "10\n20\n30", "have gaps"),
        (["p1.h5", "p2.h5"], "10", "1 values, but 2 scans"),
        (["p_-30.h5", "p_-10.h5", "p_10.h5"], "-30\n-10\n10", "minus sign"),
        (["p1.h5", "p2.h5"], "p1.h5 10\np3.h5 30", "no row, or several, for p2"),
        ([], "10", "no file matches"),
    ],
)
def test_no_scan_gets_the_angle_of_another(files, table, cause):
    with pytest.raises(InputError, match=cause):
        roster(files, table=table)
