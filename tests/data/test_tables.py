import csv
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hctnet_ray.data import tables
from hctnet_ray.data.columns import to_numbers
from hctnet_ray.data.tables import read_table, write_csv
from hctnet_ray.errors import InputError

NEEDED = ["image", "patient", "label"]
ROWS = [["a.png", "007", "CNV"], ["é b.png", "NA", "DME"], ["c.png", "1e5", "CNV"]]
CLEAN = "image,patient,label\na.png,007,CNV\né b.png,NA,DME\nc.png,1e5,CNV\n"
seeded = settings(max_examples=100, derandomize=True, database=None, deadline=None)


def read(folder, content, *args, name="table.csv", **kwargs):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(folder / name, *args, **kwargs)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Scans, March; all sites\n\n" + CLEAN,
    "padded title": "Scans,,\n,,\n" + CLEAN,
    "wide title": "a,b,c,d,e\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n\n" + CLEAN.replace("CNV\n", "CNV\n\n,,\n  \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "trailing separator": CLEAN.replace("V\n", "V,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "other headers": CLEAN.replace("image,patient,label", " File Name ,Patient ID,DIAGNOSIS"),
    "repeated header": CLEAN.replace("c.png", "image,patient,label\nc.png"),
    "no last newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert read(tmp_path, SAVED[form], NEEDED).to_dict("split") == {
        "index": [0, 1, 2],
        "columns": NEEDED,
        "data": ROWS,
    }


def test_our_own_name_wins_over_a_synonym_and_a_mapping_over_both(tmp_path):
    text = "file,Image,patient,MRN,p_CNV\nx,a.png,Ann,7,0.5\n"
    table = read(tmp_path, text, ["image", "patient"], columns={"patient": "mrn"})
    assert table.iloc[0].to_dict() == {
        "file": "x",
        "image": "a.png",
        "table_patient": "Ann",
        "patient": "7",
        "p_CNV": "0.5",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("image,label\na,b\n", "no column 'patient'.*has 'image', 'label'"),
        ("image,label,Patient ID,subject\n", "2 columns could be 'patient'"),
        ("image,label,patient,x,x\n", "two columns named 'x'"),
        (CLEAN.encode("cp1252"), "Save it as CSV UTF-8"),
        (CLEAN + "d,e.png,1,CNV\n", "row 5: more cells"),
        (CLEAN.replace("DME", '"DME'), "row 3: a quotation mark"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(tmp_path, content, NEEDED)


@pytest.mark.parametrize("name", ["table.csv", "table.xlsx"])
@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, name, limit):
    (tmp_path / "table.csv").write_text(CLEAN)
    workbook(tmp_path / "table.xlsx", scans=[NEEDED, *ROWS])
    monkeypatch.setattr(tables, limit, 2)
    with pytest.raises(InputError, match="past the limit of 2 "):
        read_table(tmp_path / name, NEEDED)


def test_an_endless_line_is_refused(tmp_path):
    with pytest.raises(InputError, match="characters in a line"):
        read(tmp_path, CLEAN + "," * 2**21, NEEDED)


def test_a_workbook_is_measured_unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 10**6)
    monkeypatch.setattr(tables, "MAX_BYTES", 10**5)
    with pytest.raises(InputError, match="bytes unpacked"):
        read_table(tmp_path / "a.xlsx")


def test_a_workbook_gives_what_its_cells_show(tmp_path):
    rows = [
        ["Scans"],
        [],
        ["Image", "Patient ID", "Label"],
        ["a", 7, 1],
        [],
        ["b", "NA", 0],
        ["c", 12.0, 0.5],
    ]
    book = workbook(tmp_path / "a.xlsx", notes=[["Read me"]], scans=rows)
    book["scans"]["B4"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx", NEEDED)
    assert table.to_numpy().tolist() == [["a", "007", "1"], ["b", "NA", "0"], ["c", "12", "0.5"]]


def test_two_sheets_that_fit_are_not_chosen_between(tmp_path):
    workbook(tmp_path / "a.xlsx", old=[NEEDED, *ROWS], new=[NEEDED, *ROWS])
    with pytest.raises(InputError, match="'old', 'new' could each be"):
        read_table(tmp_path / "a.xlsx", NEEDED)


def test_a_damaged_workbook_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="not a readable workbook"):
        read(tmp_path, CLEAN, name="a.xlsx")


def test_numbers_may_have_decimal_commas(tmp_path):
    table = read(tmp_path, "image;p\na;0,25\nb;\nc;1E-03\nd;.5\n", ["image"])
    np.testing.assert_array_equal(to_numbers(table["p"], tmp_path), [0.25, np.nan, 0.001, 0.5])
    with pytest.raises(InputError, match=r"'p' must hold numbers, but has '1\.234,5'"):
        to_numbers(pd.Series(["1", "1.234,5"], name="p"), tmp_path)


def test_written_text_cannot_act_as_a_formula(tmp_path):
    frame = pd.DataFrame({"=x": ["=1+1", "@SUM(A1)", "\t=1", "-1", None], "n": [-0.5, 1, 2, 3, 4]})
    write_csv(frame.astype({"=x": "category"}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        written = list(csv.reader(file))
    assert [row[0] for row in written] == ["'=x", "'=1+1", "'@SUM(A1)", "'\t=1", "-1", ""]
    assert written[1][1] == "-0.5"


TRICKY = st.text("=+-@'\" \t\r\n,;|\\\xa0é0a", max_size=5) | st.text(st.characters(codec="utf-8"), max_size=5)


@seeded
@given(st.lists(st.lists(TRICKY, min_size=3, max_size=3).filter(any), max_size=5))
def test_any_text_comes_back_as_it_was_written(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_csv(pd.DataFrame(rows, columns=NEEDED, dtype=object), path)
    assert read_table(path, NEEDED).to_numpy().tolist() == rows


CELL = st.sampled_from(["007", "NA", "1e5", "nan", "0,5", "a;b", 'a"b', "a\nb", "é", "a b", "TRUE", "1.0"])


@seeded
@given(
    rows=st.lists(st.lists(CELL, min_size=3, max_size=3), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.lists(st.sampled_from([[], ["A title"], ["", "", ""], ["Site:", "Bern"]]), max_size=3),
    gap=st.sampled_from([[], [[]], [["", "", ""]]]),
)
def test_any_dialect_gives_the_same_cells(
    tmp_path_factory, rows, separator, newline, encoding, quoting, above, gap
):
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator=newline, quoting=quoting)
        writer.writerows([*above, ["IMAGE", "Patient ID", "label "], *gap, *rows, *gap])
    assert read_table(path, NEEDED).to_numpy().tolist() == rows


@seeded
@given(st.binary(max_size=40) | st.text('ab,;"\n\r\0', max_size=30).map(str.encode))
def test_any_bytes_give_a_table_or_an_input_error(tmp_path_factory, tail):
    try:
        table = read(tmp_path_factory.getbasetemp(), CLEAN.encode() + tail, NEEDED)
    except InputError as error:
        assert "table.csv" in str(error)
    else:
        assert table.to_numpy().tolist()[:3] == ROWS
