import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from running import refusal
from scans import make_scan

from ptyrecon.data.opening import open_measured
from ptyrecon.design.loading import Overrides, load_design
from ptyrecon.io.tables.parser import MAX_HEAD_LINES
from ptyrecon.io.tables.positions import read_position_table
from ptyrecon.messages import InputError

many = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])


def table_of(text, columns=None):
    Path("table.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_position_table(Path("table.csv"), columns)


@many
@given(
    values=st.lists(st.tuples(*[st.floats(-1e4, 1e4)] * 2), min_size=3, max_size=8),
    separator=st.sampled_from([",", ", ", ";", "; ", "\t", " ", "   "]),
    digits=st.sampled_from([".4f", ".6e", "+.5E"]),
    has_commas=st.booleans(),
    is_quoted=st.booleans(),
    header=st.sampled_from(
        [None, ("x", "y"), ("X (µm)", "Y (µm)"), ("# pos_x_um", "pos_y_um"), ("SamX", "SamY")]
    ),
    title=st.sampled_from(
        ["", "\ufeff", "Scan 235\n\n", "# made 2020-01-02, 3 4\n", "Scan of 12 March, run 7\n"]
    ),
    has_extras=st.booleans(),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_any_way_of_saving_gives_the_same_table(
    values, separator, digits, has_commas, is_quoted, header, title, has_extras, ending
):
    rows = [[f"{value:{digits}}" for value in pair] for pair in values]
    expected = np.array(rows, float)
    if has_commas and (is_quoted or "," not in separator):
        rows = [[cell.replace(".", ",") for cell in row] for row in rows]
    if header and has_extras:
        rows, header = (
            [[*row, str(index), "ok"] for index, row in enumerate(rows)],
            (*header, "Index", "state"),
        )
    lines = [separator.join(f'"{cell}"' if is_quoted else cell for cell in row) for row in rows]
    table = table_of(title + ending.join([*[separator.join(header or ())] * bool(header), *lines, ""]))
    np.testing.assert_array_equal(table.values, expected)
    assert table.axes == (("x", "y") if header else None)
    assert table.unit == ("um" if header and "m" in header[1][-2:] and header[1] != "SamY" else None)


@many
@given(st.text('0123456789.,;\t \n"#xye-', max_size=60) | st.binary(max_size=30))
def test_any_text_is_read_or_refused(text):
    with suppress(InputError):
        assert table_of(text).values.shape[1] == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1: expected rows with two numbers"),
        ("1,5,2,5\n3,5,4,5\n", "line 1: it is unclear which two of 4 columns"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "line 1: the header has 2 columns, but the rows have 4"),
        ("1,234;2,345\n3,456;4,567\n", "line 1: the comma in '1,234' could be decimal"),
        ("1.5;2,5\n3;4\n", "line 1: the comma in '2,5'"),
        ("x;y\n1.234,5;2.345,6\n1,5;2,5\n3,5;4,5\n", "line 2: expected a row like"),
        ("x,y,z\n1,7,2\n3,7,4\n", "line 1: 'y' hardly changes"),
        ("x,y\n1,2\n3,\n5,6\n", "line 3: expected a row like"),
        ("x,y\n#DIV/0!,2\n3,4\n5,6\n", "line 2: expected a row like"),
        ("x;y\n1;2\n#N/A;#N/A\n5;6\n7;8\n", "line 3: expected a row like"),
        ("1 2\n3 4\n#WERT! -4\n5 6\n", "line 3: expected a row like"),
        ("x,y\n1,2\n3,4\ntotal,6\n", "line 4: expected a row like"),
        ("n,x,y\n1,n/a,2\n2,3,4\n3,5,6\n", "line 2: expected a row like"),
        ("Index,x\n1,2\n2,4\n", "line 1: the column 'Index' is no position"),
        ("1,2\n3,4,9\n5,6\n", "line 2: expected a row like"),
        ("1,2\n3,ınf\n5,6\n", "line 2: expected a row like"),
        ("x,y\n1,2\n3,4,5\n5,6\n", "line 3: expected a row like"),
        ("x,y\noops,2\n3,4\n5,6\n", "line 2: expected a row like"),
        ("10 20 raster\n1 2\n3 4\n", "line 1: this could be a title or the first row"),
        ("n x y t\num um s\n1 2 3 4\n", "line 2: it is unclear whose units"),
        pytest.param("title\n" * (MAX_HEAD_LINES + 1) + "1,2\n", "within the limit", id="long head"),
        ("x (um),y (mm)\n1,2\n", "line 1: the positions need two different columns in one unit"),
        ("x,x2,y,set_x\n1,2,3,4\n", "Its names are: x, x2, y, set_x"),
        ("x (µm),y (µm)\n1,2\n".encode("cp1252"), "not UTF-8"),
        ("x,y\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_line(text, cause):
    with pytest.raises(InputError) as refused:
        table_of(text)
    assert cause in str(refused.value)


@pytest.mark.parametrize(
    "text",
    [
        "x,y,note\n1,2,start\n3,4,\n5,6,\n",
        "x,y,note\n1,2\n3,4\n5,6,7\n",
        "note;x;y\n;1;2\nbeam lost;3;4\n;5;6\n",
        "x y note\n1 2 beam lost at 3\n3 4\n5 6\n",
        "x y note\n1 2\n3 4\n5 6\n",
        "x y state\n1 2 all well\n3 4 ok\n5 6 not so well\n",
        "n,x,y,flux\n,m,m,counts\n0,1,2,9\n1,3,4,9\n2,5,6,9\n",
        "n x y\n  m m\n0 1 2\n1 3 4\n2 5 6\n",
        '"x (m)" "y (m)" "a note"\n"1" "2" ""\n"3" "4" "all well"\n"5" "6" ""\n',
        "x,y\n-,-\n1,2\n3,4\n5,6\n",
        "1,2\n3,4,beam lost\n5,6\n",
    ],
)
def test_notes_and_units_beside_the_positions(text):
    assert table_of(text).values.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_columns_are_chosen_by_name_in_any_case_or_by_number():
    text = "n\tPiezo A [nm]\tPiezo B [nm]\n1\t2\t3\n"
    assert (
        table_of(text, ("piezo b", "PIEZO A [nm]")).values.tolist()
        == table_of(text, (3, 2)).values.tolist()
        == [[3, 2]]
    )
    assert table_of("x;y\nmm;mm\n1;2\n").unit == "mm"


def test_the_header_gives_axes_and_unit_unless_the_design_contradicts_it():
    (scan := make_scan()).write()
    np.savetxt("t.csv", 1e9 * scan.positions_m[:, ::-1], delimiter=";", header="X/nm;Y/nm", comments="")
    for axes, signs in (("null", 1), ("[x, -y]", [-1, 1])):
        given = Overrides(assignments=(f"data={{positions: t.csv, position_axes: {axes}}}",))
        np.testing.assert_allclose(
            open_measured(load_design("scan", given).design).positions_m, scan.positions_m * signs
        )
    command = ("train", "--design=scan", "--set=data.positions=t.csv")
    assert "in the order [x, y], but this key says [y, x]" in refusal(
        *command, "--set=data.position_axes=[y, x]"
    )
    assert "says nm" in refusal(*command, "--set=data.position_unit=um")


def test_a_table_from_a_beamline(shared):
    path = shared / "data/formats/pos235.csv"
    np.testing.assert_array_equal(read_position_table(path).values, np.loadtxt(path, delimiter=","))


@pytest.mark.parametrize(
    ("header", "axes", "unit"),
    [
        *(
            (header, "xy", None)
            for header in ("X1,Y1", "dx,dy", "ssx,ssy", "hor,ver", "px,py", "H,V", "# mx my")
        ),
        *((header, "xy", None) for header in ("#L x,y", "#L ssx,ssy", "# columns: x y", "% Axes = X, Y")),
        ("py,px", "yx", None),
        ("xum,yum", "xy", "um"),
        ("y_px,x_px", "yx", "px"),
        ("samx_nm,samy_nm", "xy", "nm"),
        ("x,y\n[um],[um]", "xy", "um"),
        ("# motor positions", None, None),
        *((header + "\n# a remark" * 40, "xy", None) for header in ("x,y", "#L x y")),
        ("x,y\n# by hand\num,um\n# from here", "xy", "um"),
        ("10 20 raster\nx,y", "xy", None),
    ],
)
def test_headers_as_beamlines_write_them(header, axes, unit):
    table = table_of(f"{header}\n1,2\n3,4\n")
    assert (table.axes, table.unit) == (axes and tuple(axes), unit)


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        *(
            (f"{header}\n1,2\n", "data.position_axes")
            for header in ("sample_x,sample_z", "m1,m2", "fast,slow")
        ),
        ("x,y\nsteps,steps\n1,2\n", "data.position_unit"),
        ("# sample_x sample_z\n1 2\n", "data.position_axes"),
        ("# x y positions in m\n1 2\n", "data.position_axes"),
        *(
            (f"x {unit},y {unit}\n1,2\n", "data.position_unit")
            for unit in ("(steps)", "(10 nm)", "[10^-6 m]")
        ),
    ],
)
def test_a_header_that_does_not_tell_is_settled_by_the_design(text, cure):
    with pytest.raises(InputError, match=cure):
        table_of(text)
    assert read_position_table(Path("table.csv"), has_axes=True, has_unit=True).values.tolist() == [[1, 2]]


def test_memory_grows_with_the_numbers_and_not_with_the_text():
    Path("table.csv").write_text("x,y\n" + "1.25e-06,-3.5e-07\n" * 20_000)
    tracemalloc.start()
    try:
        values = read_position_table(Path("table.csv")).values
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2 * values.nbytes
