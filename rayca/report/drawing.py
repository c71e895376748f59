"""What all figures share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999999")
MARKERS = "ovsD^PX*"


@contextmanager
def house_style() -> Iterator[None]:
    """Among other things, users' text is never read as mathematics."""
    style = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def note_omitted(figure: Figure, drawn: int, total: int, which: str = "The first") -> None:
    if drawn < total:
        figure.supxlabel(f"{which} {drawn} of {total} settings; the tables hold them all.", fontsize=10)


def as_png(figure: Figure) -> bytes:
    return _saved(figure, format="png", dpi=150)


def as_pdf(figure: Figure) -> bytes:
    return _saved(figure, format="pdf", metadata={"CreationDate": None})


def _saved(figure: Figure, **options: Any) -> bytes:
    buffer = io.BytesIO()
    with house_style():
        figure.savefig(buffer, **options)
    return buffer.getvalue()
