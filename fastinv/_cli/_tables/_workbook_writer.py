"""Writes Excel workbooks.

The libraries that can format each cell and take the rows in blocks are written in Python, and are ten times slower.
"""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._support._optional import needed
from ._arrow_writers import named_columns
from ._header import MAX_COLUMNS
from ._rows import MAX_SHEET_ROWS, Output, Writer
from ._sheet_cells import GENERAL, SheetCells, escaped

_WIDEST, _PADDING = 60, 3
_FIRST_OWN_FORMAT = 164  # the lower numbers are Excel's
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_SHEET = "worksheets/sheet1.xml"


def require_room(n_rows: int, n_columns: int = 1) -> None:
    if n_rows >= MAX_SHEET_ROWS or n_columns > MAX_COLUMNS:
        raise ValueError(
            f"a sheet holds at most {MAX_SHEET_ROWS:,} rows, with its header, and {MAX_COLUMNS:,} columns, "
            "and the output has more; write .csv or .parquet"
        )


def _links(**targets: str) -> str:
    links = (f'<Relationship Id="{k}" Type="{_RELATIONS}/{k}" Target="{target}"/>' for k, target in targets.items())
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(links)}</Relationships>'


def _other_parts() -> dict[str, str]:
    """What makes a zip file with a sheet and its styles a workbook."""
    kinds, prefix = {"workbook.xml": "sheet.main", _SHEET: "worksheet", "styles.xml": "styles"}, "application/vnd"
    types = "".join(
        f'<Override PartName="/xl/{part}" ContentType="{prefix}.openxmlformats-officedocument.spreadsheetml.{k}+xml"/>'
        for part, k in kinds.items()
    )
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{prefix}.openxmlformats-package.relationships+xml"/>{types}</Types>',
        "_rels/.rels": _links(officeDocument="xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": _links(worksheet=_SHEET, styles="styles.xml"),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_RELATIONS}"><bookViews><workbookView/></bookViews>'
        '<sheets><sheet name="fastinv" sheetId="1" r:id="worksheet"/></sheets></workbook>',
    }


def _listed(tag: str, items: Iterable[str]) -> str:
    parts = list(items)
    return f'<{tag} count="{len(parts)}">{"".join(parts)}</{tag}>' * bool(parts)


class _Sheet:
    """Its rows wait in a file, since the widths of the columns must come before them."""

    def __init__(self, rows: IO[bytes]) -> None:
        self._openpyxl, self._rows, self._n_rows = needed("openpyxl", "writing a workbook"), rows, 0
        self._widths: dict[str, int] = {}
        self._styles = {GENERAL: 0, "": 1}  # by number format; the second is the header's

    def write(self, output: Output) -> None:
        block, columns = output.block, list(named_columns(output).items())
        require_room(max(0, self._n_rows - 1) + len(block.values), len(columns))
        # The table's own columns go back to their places, and each cell to its format.
        places = block.places or range(len(block.carried) + len(block.labels))
        columns[: len(places)] = [columns[k] for k in np.argsort(places)]
        formats = {} if block.formats is None else dict(enumerate(block.formats.T[sorted(places)]))
        if not self._n_rows:
            self._append([SheetCells.of(name, pa.array([name]), np.array([""], object)) for name, _ in columns])
        if len(block.values):
            self._append([SheetCells.of(name, column, formats.get(k)) for k, (name, column) in enumerate(columns)])

    def _append(self, columns: list[SheetCells]) -> None:
        first, self._n_rows = self._n_rows + 1, self._n_rows + len(columns[0].kinds)
        numbers, parts = pa.array(np.arange(first, self._n_rows + 1)).cast(pa.string()), []
        for k, cells in enumerate(columns, 1):
            letters = self._openpyxl.utils.get_column_letter(k)
            self._widths[letters] = max(self._widths.get(letters, 0), cells.width())
            parts.append(cells.xml(letters, numbers, self._styles_of(cells)))
        lines = pc.binary_join_element_wise('<row r="', numbers, '">', *parts, "</row>", "")
        self._rows.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])

    def _styles_of(self, cells: SheetCells) -> Any:
        if cells.formats is None:
            return "0"
        return pa.array([self._styles.setdefault(code, len(self._styles)) for code in cells.formats]).cast(pa.string())

    def _style_sheet(self) -> str:
        # A format that is known by its number follows the reader's country, as the short date does.
        known = self._openpyxl.styles.numbers.BUILTIN_FORMATS_REVERSE | {"": 0}
        ids = {code: known.get(code, _FIRST_OWN_FORMAT + k) for code, k in self._styles.items()}
        own = (f'<numFmt numFmtId="{ids[code]}" formatCode="{escaped(code)}"/>' for code in ids if code not in known)
        style = '<xf numFmtId="{}" fontId="{:d}" fillId="0" borderId="0" applyNumberFormat="1" applyFont="1"/>'.format
        parts = {
            "numFmts": own,
            "fonts": (f'<font>{bold}<sz val="11"/><name val="Calibri"/></font>' for bold in ("", "<b/>")),
            "fills": (f'<fill><patternFill patternType="{kind}"/></fill>' for kind in ("none", "gray125")),
            "borders": ["<border><left/><right/><top/><bottom/><diagonal/></border>"],
            "cellStyleXfs": [style(0, False)],
            "cellXfs": (style(number, not code) for code, number in ids.items()),
            "cellStyles": ['<cellStyle name="Normal" xfId="0" builtinId="0"/>'],
        }
        return f"<styleSheet {_MAIN}>{''.join(map(_listed, parts, parts.values()))}</styleSheet>"

    def save(self, file: IO[bytes]) -> None:
        columns = "".join(
            f'<col min="{k}" max="{k}" width="{min(width, _WIDEST) + _PADDING}" customWidth="1"/>'
            for k, width in enumerate(self._widths.values(), 1)
        )
        start = (
            f'<worksheet {_MAIN}><dimension ref="A1:{list(self._widths)[-1]}{self._n_rows}"/><sheetViews>'
            '<sheetView workbookViewId="0"><pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
            f"</sheetView></sheetViews><cols>{columns}</cols><sheetData>"
        )
        is_large = self._rows.tell() + 2 * len(start) > zipfile.ZIP64_LIMIT
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, xml in (_other_parts() | {"xl/styles.xml": self._style_sheet()}).items():
                archive.writestr(name, f'<?xml version="1.0" encoding="UTF-8"?>{xml}')
            with archive.open(f"xl/{_SHEET}", "w", force_zip64=is_large) as member:
                member.write(start.encode())
                self._rows.seek(0)
                shutil.copyfileobj(self._rows, member)
                member.write(b"</sheetData></worksheet>")


@contextmanager
def workbook_writer(file: IO[bytes]) -> Iterator[Writer]:
    with tempfile.TemporaryFile() as rows:
        sheet = _Sheet(rows)
        yield sheet.write
        sheet.save(file)
