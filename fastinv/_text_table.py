"""Tables for a terminal."""

from collections.abc import Mapping, Sequence


def cell_text(value: object) -> str:
    text = "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    # A name from a file must not steer the terminal.
    return text if text.isprintable() else repr(text)


def aligned(records: Sequence[Mapping[str, object]]) -> str:
    rows = [[name.replace("_", " ") for name in records[0]], *(list(map(cell_text, row.values())) for row in records)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if isinstance(value, str) else str.rjust for value in records[0].values()]
    return "\n".join(
        "  ".join(pad(text, width) for pad, text, width in zip(pads, row, widths, strict=True)).rstrip() for row in rows
    )
