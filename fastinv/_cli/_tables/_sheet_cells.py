"""A column of values as the cells of a sheet, in XML. Whole columns go through Arrow, which is what makes it quick."""

import datetime
import math
import re
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._support._arrays import Array
from ._arrow_writers import as_text

GENERAL = "General"
_NUMBER, _TEXT, _TRUTH = range(3)
# An inline string is never read as a formula.
_OPENINGS = pa.array(['"><v>', '" t="inlineStr"><is><t xml:space="preserve">', '" t="b"><v>'])
_CLOSINGS = pa.array(["</v></c>", "</t></is></c>", "</v></c>"])
_MAX_TEXT = 2**15 - 1
_MAX_WHOLE = 10**15  # Excel keeps 15 digits
_GENERAL_WIDTH = 11  # Excel rounds a plain number to this many characters
_SPECIAL = '[&<>"\r\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]'
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd h:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "h:mm:ss",
    datetime.timedelta: "[hh]:mm:ss",
}


def escaped(text: str) -> str:
    """XML cannot hold most control characters, so Excel has a notation of its own for them."""
    return re.sub(_SPECIAL, lambda c: f"&#{ord(c[0])};" if c[0] in '&<>"\r' else f"_x{ord(c[0]):04X}_", text)


def _cell(value: Any) -> tuple[int, str | None, str]:
    """Its kind, its text and the format that it needs."""
    if value is None or value != value or value == "":
        return _NUMBER, None, GENERAL
    if isinstance(value, bool):
        return _TRUTH, str(int(value)), GENERAL
    if type(value) in _TIME_FORMATS and getattr(value, "year", 1900) >= 1900:
        from openpyxl.utils.datetime import to_excel

        return _NUMBER, repr(to_excel(value)), _TIME_FORMATS[type(value)]
    most = math.inf if isinstance(value, float) else _MAX_WHOLE
    is_number = isinstance(value, float | int | Decimal) and -most < value < most
    return _NUMBER if is_number else _TEXT, str(value), GENERAL


def _shown_width(code: str, digits: int) -> int:
    """A little more than a number of so many whole digits takes in this format. Too little would show as ####."""
    shown = re.sub(r'\[\$|-\w+\]|\[[A-Za-z]{3,}\]|["\\_*#,]', "", code.split(";")[0])
    is_time = re.search("[dmyhs]{2}", shown)
    return len(shown) + (2 + 5 * len(re.findall("dddd|mmmm", shown)) if is_time else 2 + 4 * digits // 3)


class SheetCells(NamedTuple):
    kinds: Array
    texts: Any  # null for an empty cell
    formats: Array | None = None  # None if all are plain

    @staticmethod
    def of(name: str, column: Any, formats: Array | None = None) -> "SheetCells":
        """`formats` are those that the cells had in the sheet that they came from."""
        if isinstance(column, np.ndarray) and column.dtype == object:
            if not set(map(type, column)) <= {str, type(None)}:
                return SheetCells._one_by_one(column.tolist(), formats)
            column = pa.array(column, pa.string())
        column = pa.array(column) if isinstance(column, np.ndarray) else column
        kind = column.type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind):
            values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            # float32's shortest digits would read back as another number.
            exact, most = (column, _MAX_WHOLE) if pa.types.is_integer(kind) else (pa.array(values), np.inf)
            texts = pc.if_else(np.isnan(values), None, exact.cast(pa.string()))
            return SheetCells(np.where(np.abs(values) >= most, _TEXT, _NUMBER), texts, formats)
        if pa.types.is_timestamp(kind) and kind.tz is None:
            return SheetCells._one_by_one(column.cast(pa.timestamp("us"), safe=False).to_pylist(), formats)
        if pa.types.is_decimal(kind) or pa.types.is_boolean(kind) or pa.types.is_date(kind):
            return SheetCells._one_by_one(column.to_pylist(), formats)
        texts = as_text(name, column)
        return SheetCells(np.full(len(texts), _TEXT), pc.if_else(pc.equal(texts, ""), None, texts), formats)

    @staticmethod
    def _one_by_one(values: list[Any], formats: Array | None) -> "SheetCells":
        kinds, texts, own = np.array(list(map(_cell, values)), object).reshape(-1, 3).T
        own = own if formats is None else np.where(formats == GENERAL, own, formats)
        return SheetCells(kinds.astype(int), pa.array(texts, pa.string()), own)

    def width(self) -> int:
        """In characters. One that takes more bytes is likely to be a wide one."""
        texts, is_number = self.texts.fill_null(""), self.kinds == _NUMBER
        sizes = (pc.utf8_length(texts).to_numpy() + pc.binary_length(texts).to_numpy()) // 2
        widths = [np.where(is_number, np.minimum(sizes, _GENERAL_WIDTH), sizes).max(initial=0)]
        if self.formats is not None and (codes := set(self.formats[is_number & (sizes > 0)]) - {GENERAL}):
            largest = pc.max(pc.abs(self.texts.filter(is_number).cast(pa.float64()))).as_py()
            widths += [_shown_width(code, len(f"{largest:.0f}")) for code in codes]
        return int(max(widths))

    def xml(self, letters: str, rows: Any, styles: Any) -> Any:
        """`rows` and `styles` are numbers, as text."""
        texts, has_text = self.texts, (self.kinds == _TEXT).any()
        if has_text and (pc.max(pc.utf8_length(texts)).as_py() or 0) > _MAX_TEXT:
            raise ValueError(f"a workbook's cell holds at most {_MAX_TEXT:,} characters; write .csv or .parquet")
        if has_text and pc.any(pc.match_substring_regex(texts, _SPECIAL)).as_py():
            texts = pa.array([text and escaped(text) for text in texts.to_pylist()], pa.string())
        ends = _OPENINGS.take(self.kinds), texts, _CLOSINGS.take(self.kinds)
        return pc.binary_join_element_wise(f'<c r="{letters}', rows, '" s="', styles, *ends, "").fill_null("")
