"""Which scans a series has, and the tables of their angles and energies."""

import math
from pathlib import Path

import numpy as np
import pytest

from ptyrecon.design.series_keys import SeriesKeys
from ptyrecon.design.units import ANGLE, ENERGY
from ptyrecon.io.tables.scans import MAX_LINES, read_scan_table
from ptyrecon.messages import InputError
from ptyrecon.series.members import roster_of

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
        "angle_mdeg\n500\n45000\n-90250",
        "# angle (mdeg)\n# one\n# two\n# three\n# four\n500\n45000\n-90250",
        "file,angle\n,-\na.h5,0.5\nb.h5,45\nc.h5,-90.25\n",
        "Tilt angles\nmdeg\n500\n45000\n-90250",
        "file,Winkel\na.h5,0.5\nb.h5,45\nc.h5,-90.25\n",
        "file,protein conc,angle\na.h5,3,0.5\nb.h5,9,45\nc.h5,4,-90.25\n",
        "temp (°C),theta_rbv\n20,0.5\n21,45\n20,-90.25\n",
        "3\na.h5 0.5\nb.h5 45\nc.h5 -90.25\n",
        "file,angle,note\na.h5,0.5,first\nb.h5,45,\nc.h5,-90.25,\n",
        "file;angle;note\na.h5;0,5\nb.h5;45\nc.h5;-90,25;3\n",
        "angle note\n0.5 beam lost at 3\n45\n-90.25 again\n",
        "file,angle,current\n,mdeg,mA\na.h5,500,400\nb.h5,45000,399\nc.h5,-90250,400\n",
        "file | angle\n-----|------\na.h5 | 0.5\nb.h5 | 45\nc.h5 | -90.25\n",
        '"file" "angle"\n"a 1.h5" "0,5"\n"b 2.h5" "45" # again\n"c 3.h5" "-90,25"\n',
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
        ("energy (eV)\n8,800\n8,900", ENERGY, "line 2: the comma in '8,800' could be decimal"),
        ("101,0\n102,45\n103,90", ANGLE, "could be decimal or not"),
        ("101,0\n104,5\n109,10", ANGLE, "could be decimal or not"),
        ("10 0\n30 45\n70 90", ANGLE, "unclear which column"),
        ("angle (gon)\n0\n50", ANGLE, "the unit in"),
        ("angle_steps\n0\n5000", ANGLE, "the unit in"),
        ("file,angle\n-,steps\na.h5,0\nb.h5,5000", ANGLE, "the unit in"),
        ("# all in mrad\nfile,angle\na.h5,0\nb.h5,500", ANGLE, "line 1: this line mentions mrad"),
        ("file,protein conc,Winkel\na.h5,15,0\nb.h5,30,45", ANGLE, "unclear which column"),
        ("file,conc,Winkel\na.h5,15,10\nb.h5,30,11", ANGLE, "unclear which column"),
        ("Tilt series\n101 0\n102 45", ANGLE, "unclear which column"),
        ("angle (deg)\nzero\n45\n90", ANGLE, "the unit in"),
        ("file,angle (deg)\na.h5,about 0\nb.h5,45", ANGLE, "line 2: expected a row"),
        ("0 reference\n45\n90", ANGLE, "line 1: this could be a title or the first row"),
        ("0\nnan\n90", ANGLE, "line 2: expected a row"),
        ("n/a\n45\n90", ANGLE, "line 1: expected a row"),
        ("file,angle\np_0.h5,\np_1.h5,45", ANGLE, "line 2: expected a row"),
        ("angle\n", ANGLE, "expected rows with an angle"),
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
    "form",
    [
        "D:\\data\\p_{0}.h5,{1}",
        "C:\\My Data\\P_{0}.H5 {1}",
        "p_{0}.nxs;{1}",
        "p_{0}.h5: {1}",
        "{1} p_{0}",
        "scan,angle|{0},{1}",
        "Nummer;Tilt;exposure|{0:03};{1};1",
        "index,angle,file|{2},{1},p_{0}.h5",
    ],
)
def test_rows_out_of_order_are_matched_by_their_labels(form):
    header, _, row = form.rpartition("|")
    rows = [row.format(number, 60 * number, index) for index, number in enumerate((2, 0, 1))]
    found = roster(["p_0.h5", "p_1.h5", "p_2.h5"], table="\n".join([header, *rows]))
    assert angles_of(found) == {"p_0": 0, "p_1": 60, "p_2": 120}


@pytest.mark.parametrize(
    "table", ["p #2.h5,20\np #1.h5,10", "20;p #2.h5\n10;p #1.h5", "p #2.h5 20\np #1.h5 10"]
)
def test_a_hash_in_a_name_starts_no_comment(table):
    assert angles_of(roster(["p #1.h5", "p #2.h5"], table=table)) == {"p #1": 10, "p #2": 20}


@pytest.mark.parametrize(
    "table",
    [
        "0 10\n1 2\n2 30",
        "angle,current,note\n10,400,new\n2,399,\n30,398,",
        "time,angle\nT10:01,10\nT10:02,2\nT10:03,30",
    ],
)
def test_columns_that_name_no_scan_leave_the_rows_their_order(table):
    found = roster(["p1.h5", "p2.h5", "p3.h5"], table=table)
    assert angles_of(found) == {"p1": 10, "p2": 2, "p3": 30}


def test_a_first_angle_that_equals_the_count_is_one_if_every_scan_has_a_row():
    assert angles_of(roster(["p1.h5", "p2.h5", "p3.h5"], table="2\n12\n22"))["p1"] == 2


@pytest.mark.parametrize(
    ("files", "table", "cause"),
    [
        (["p1.h5", "p2.h5", "p4.h5"], "10\n20\n30\n40", "have gaps"),
        (["p1.h5", "p3.h5"], "10\n20\n30", "have gaps"),
        (["p1.h5", "p2.h5"], "10", "1 values, but 2 scans"),
        (["p_-30.h5", "p_-10.h5", "p_10.h5"], "-30\n-10\n10", "minus sign"),
        (["p1.h5", "p2.h5"], "p1.h5 10\np3.h5 30", "no row, or several, for p2"),
        (["p1.h5", "p2.h5"], "q2.h5 30\nq1.h5 10", "fit none of the scans"),
        (["p1.h5", "p2.h5"], "scan,angle\n502,30\n501,10", "fit none of the scans"),
        (["p1.h5", "p2.h5"], "S0002 30\nS0001 10", "fit none of the scans"),
        (["p1.h5", "p2.h5"], "0 10\n1 20\n2 30", "could count the rows"),
        (["p1.h5", "p2.h5"], "2\n10\n30", "could count the others"),
        (["p1.h5"], "angle\n2\n10\n30", "could count the others"),
        ([], "10", "no file matches"),
    ],
)
def test_no_scan_gets_the_angle_of_another(files, table, cause):
    with pytest.raises(InputError, match=cause):
        roster(files, table=table)
