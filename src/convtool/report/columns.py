"""Aligned text. Rich's tables take seconds for a large model, and wrap names that people grep."""

from collections.abc import Container, Sequence

from convtool.report.text import printable

GAP = "  "
NARROWEST = 16  # columns are not squeezed below this
WIDEST = 64  # off a terminal, longer cells stay whole and push their row out of line


def one_line(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", "\\n")


def aligned(
    rows: Sequence[Sequence[str]], numeric: Container[int] = (), width: int | None = None
) -> list[str]:
    """The rows as lines. To fit into `width`, the widest cells lose their middle."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    if width:
        room = width - len(GAP) * (len(widths) - 1)
        limits = range(width, NARROWEST, -1)
        limit = next((n for n in limits if sum(min(n, w) for w in widths) <= room), NARROWEST)
        widths = [min(limit, own) for own in widths]
        cells = [list(map(_shortened, row, widths)) for row in cells]
    else:
        widths = [min(WIDEST, own) for own in widths]
    return [
        GAP.join(_padded(cell, widths[i], i in numeric) for i, cell in enumerate(row)).rstrip()
        for row in cells
    ]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _shortened(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    from rich.cells import set_cell_size

    head = width // 3
    return f"{set_cell_size(text, head)}…{set_cell_size(text[::-1], width - head - 1)[::-1]}"


def _padded(text: str, width: int, to_right: bool) -> str:
    padding = " " * (width - _width(text))
    return padding + text if to_right else text + padding


def count(number: float) -> str:
    """`25.6M`"""
    for unit in ("", "k", "M", "G", "T"):
        if abs(number) < 999.5:
            return f"{number:.3g}{unit}"
        number /= 1000
    return f"{number:.3g}P"
