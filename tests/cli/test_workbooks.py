"""Excel workbooks, in and out."""

import datetime
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import Y, folder, run, solved  # noqa: F401

from fastinv._cli import main

pytestmark = pytest.mark.any_path

openpyxl = pytest.importorskip("openpyxl")
TABLE = [["lot", "purity", "duty"], *([f"r{k}", purity, duty] for k, (duty, purity) in enumerate(Y.tolist()))]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("in.xlsx")
    return Path("in.xlsx")


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name.endswith("sheet1.xml") else content)
    return path


BOOKS = {
    "clean": dict(first=TABLE),
    "titles and empty rows": dict(first=[["Wanted"], [], *TABLE[:9], [], [None, " "], *TABLE[9:], [], [""]]),
    "a margin": dict(first=[[], *([None, None, *row] for row in TABLE)]),
    "numbers as text": dict(first=[list(map(str, row)) for row in TABLE]),
    "decimal commas in text": dict(first=[[str(cell).replace(".", ",") for cell in row] for row in TABLE]),
    "other sheets": dict(empty=[], about=[["Made in May"], ["by the lab"]], wanted=TABLE),
}


@pytest.mark.parametrize("form", BOOKS)
def test_each_form_gives_the_clean_result(form):
    for model, expected in (("named", Y), ("plain", Y[:, ::-1])):
        table = run(f"invert {model}.npz", workbook(**BOOKS[form]))
        np.testing.assert_allclose(solved(table), expected, atol=1e-9)
        assert table.columns[0] == "lot" and table["lot"].tolist() == [row[0] for row in TABLE[1:]]


def test_a_wrong_stated_size_loses_no_row():
    path = rewritten(workbook(first=TABLE), lambda xml: re.sub(rb'dimension ref="[^"]*"', b'dimension ref="A1"', xml))
    assert len(run("invert named.npz", path)) == len(Y)


def test_one_of_several_sheets_must_be_named(capsys):
    path = workbook(May=TABLE, June=TABLE[:3])
    run("invert named.npz", path, code=2)
    assert "in.xlsx:May" in capsys.readouterr().err
    assert len(run("invert named.npz", Path("in.xlsx:june"))) == 2
    run("invert named.npz", Path("in.xlsx:July"), code=2)
    assert main(["invert", "named.npz", "in.xlsx:June", "-o", "in.xlsx"]) == 2
    assert "would replace" in capsys.readouterr().err


def test_one_workbook_serves_every_flag():
    inputs = [["b", "a"], [-200, -100], [200, 100]]
    unseen = [["a", "b", "duty", "purity"], *np.hstack([Y, Y + Y[::-1] / 100]).tolist()]
    workbook(wanted=TABLE, inputs=inputs, unseen=unseen)
    for name, rows in (("inputs", inputs), ("unseen", unseen), ("wanted", TABLE)):
        pd.DataFrame(rows[1:], columns=rows[0]).to_csv(f"{name}.csv", index=False, float_format="%.16g")
    command = "fit named.npz --noise 100 --data {}inputs{} --validation {}unseen{}"
    expected = run(command.format(*["", ".csv"] * 2), Path("wanted.csv"))
    pd.testing.assert_frame_equal(run(command.format(*["in.xlsx:", ""] * 2), Path("in.xlsx:wanted")), expected)


def test_formulas_give_their_saved_values_and_other_cells_mark_their_rows():
    cells = ["=1+2", "=2+2", "#DIV/0!", datetime.date(2024, 1, 5), datetime.timedelta(hours=2), "1,234", None]
    path = workbook(first=[["duty", "purity"], [1, 2], *([cell, 2] for cell in cells), ["=A2", "=B2"], ['=""', '=""']])

    def computed(xml):
        xml = re.sub(rb"<f>1\+2</f><v ?/?>(</v>)?", b"<f>1+2</f><v>3</v>", xml)
        return xml.replace(b'><f>""</f>', b' t="str"><f>""</f>')

    table = run("invert named.npz", rewritten(path, computed), code=3)
    assert table["a"][:2].tolist() == [1, 3] and table["status"][2:].tolist() == ["INVALID"] * 7
    assert table["note"][2].startswith("row 4: duty holds '=2+2'") and "saved it" in table["note"][2]


def test_written_numbers_are_exact_and_text_stays_text():
    labels = ["=1+1", "#N/A", "007", "-2+3", "a\x1bb", "gap", "far"]
    duty = [*(Y[:5, 0] / 7), np.nan, np.inf]
    pd.DataFrame({"=lot": labels, "n": 2**60, "duty": duty, "purity": 0.1 + 0.2}).to_parquet("in.parquet")
    run("invert named.npz", Path("in.parquet"), code=3, out="out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    lots, counts, duties, purities, *_ = sheet.iter_cols(values_only=True)
    assert lots == ("=lot", *labels[:4], "a_x001B_b", *labels[5:]) and {cell.data_type for cell in sheet["A"]} == {"s"}
    assert duties[1:] == (*duty[:5], None, "inf") and purities[1] == 0.1 + 0.2 and counts[1] == str(2**60)


def test_carried_cells_keep_their_kind():
    cells = [7, "007", datetime.datetime(2024, 1, 5), True, None]
    path = workbook(first=[["lot", "duty", "purity"], *([cell, 1, 2] for cell in cells)])
    run("invert named.npz", path, out="out.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook("out.xlsx").active["A"][1:]] == cells
    run("invert named.npz", path, out="out.parquet")
    assert pd.read_parquet("out.parquet")["lot"][:3].tolist() == ["7", "007", "2024-01-05 00:00:00"]


@pytest.mark.parametrize(("n_rows", "flags"), [(2**20, ""), (2**19, "--several 2")])
def test_too_many_rows_are_refused_before_any_is_solved(n_rows, flags, monkeypatch, capsys):
    monkeypatch.setattr("fastinv._cli._tables._rows.VALUES_PER_BLOCK", 2**20)
    monkeypatch.delattr("fastinv._cli._wishes.Wishes.of")
    np.save("in.npy", np.zeros((n_rows, 1), np.float16))
    run(f"invert one.npz {flags}", Path("in.npy"), code=2, out="out.xlsx")
    assert "1,048,576 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda xml: xml + b" " * 2**27, "unpacks to"),
        (lambda xml: xml[:-500], "cannot read in.xlsx"),
        (lambda xml: xml.replace(b'<row r="250"', b'<row r="999999999"'), "limit of 1,048,576 rows"),
    ],
)
def test_a_damaged_or_swollen_workbook_is_refused(change, message, capsys):
    run("invert named.npz", rewritten(workbook(first=TABLE), change), code=2)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("command", "lines"), [("invert", 1), ("invert --several 2", 2), ("fit --shared a", 1)])
def test_a_workbook_comes_back_as_it_was(command, lines):
    header = ["purity", "due <by>", "duty", "price", "a rather long remark", "took"]
    day, hours = datetime.datetime(2024, 1, 5), datetime.timedelta(hours=30)
    rows = [[k / 128, day, 1, 1234567.5 + k, "R&D " * (k // 20), hours] for k in range(20, 140)]
    book = openpyxl.load_workbook(workbook(first=[[None, *row] for row in [header, *rows]]))
    formats = [["0.0%", "mm-dd-yy", "0", f'"{"$€"[k % 2]}"#,##0.00', "General", "[h]:mm:ss"] for k in range(120)]
    for row, codes in zip(book.active.iter_rows(2, min_col=2), formats, strict=True):
        for cell, code in zip(row, codes, strict=True):
            cell.number_format = code
    book.save("in.xlsx")
    run(f"{command} named.npz", Path("in.xlsx"), out="out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    names, *cells = sheet.iter_rows(max_col=8)
    assert [cell.value for cell in names] == [*header, "a", "b"] and names[0].font.b and len(cells) == 120 * lines
    assert [[cell.value for cell in row[:6]] for row in cells[::lines]] == rows
    assert [[cell.number_format for cell in row[:6]] for row in cells[::lines]] == formats
    widths = [sheet.column_dimensions[letter].width for letter in "BDE"]
    for width, widest in zip(widths, ["01/05/2024", "$1,234,706.50", rows[-1][4]], strict=True):
        assert len(widest) < width < len(widest) + 10


def test_parquet_types_become_a_sheets_own():
    day, old = datetime.date(2024, 1, 5), datetime.date(1850, 1, 5)
    given = {"day": [day, old], "at": pd.to_datetime(["2024-01-05 03:04", None]), "ok": [True, False]}
    pd.DataFrame(given | {"duty": np.float32(0.1), "purity": 2}).to_parquet("in.parquet")
    run("invert named.npz", Path("in.parquet"), out="out.xlsx")
    first, second = openpyxl.load_workbook("out.xlsx").active.iter_rows(2, max_col=4, values_only=True)
    assert first == (datetime.datetime(2024, 1, 5), datetime.datetime(2024, 1, 5, 3, 4), True, float(np.float32(0.1)))
    assert second[:3] == ("1850-01-05", None, False)


def test_a_written_workbook_can_be_read_again():
    run("invert named.npz", workbook(first=TABLE), out="out.xlsx")
    np.testing.assert_allclose(run("predict named.npz", Path("out.xlsx"))[["duty", "purity"]], Y, atol=1e-9)
    run("invert named.npz", "duty,purity\n", out="out.xlsx")
    assert openpyxl.load_workbook("out.xlsx").active.max_row == 1
