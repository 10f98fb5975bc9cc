"""The shared figure style, applied per figure and never to Matplotlib's global state."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

# Okabe and Ito's palette for colour-blind readers, with the low-contrast yellow last.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
REFERENCE_LINE_STYLE: dict[str, Any] = {
    "color": "0.55",
    "linewidth": 0.9,
    "linestyle": (0, (4, 3)),
    "zorder": 1,
}


class NotebookFigure(Figure):
    """A figure that displays in a notebook without being registered with pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png", dpi=120)
        return buffer.getvalue()


def create_axes(ax: Axes | None = None, *, size: tuple[float, float] = (5.4, 3.6)) -> Axes:
    """Return `ax`, or if it is None the axes of a new figure of `size` inches."""
    if ax is None:
        ax = NotebookFigure(figsize=size, layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=9)
    return ax


def get_colors(count: int, *, ordered: bool = False) -> list[str]:
    """Colour-blind safe colours: qualitative, or sequential from light to dark if `ordered`."""
    if count <= (1 if ordered else len(PALETTE)):
        return list(PALETTE[:count])
    return [to_hex(colormaps["viridis"](level)) for level in np.linspace(0.85, 0, count)]


def label_axes(
    ax: Axes,
    *,
    x_label: str,
    y_label: str,
    legend: Sequence[tuple[Artist, str]] = (),
    legend_title: str = "",
) -> Figure:
    """Label the axes and return their figure. Every label is plain text, `$` included."""
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    figure = ax.figure.figure
    if len(legend) > 1:
        outside_position: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        # In the user's axes, the legend moves outside only if it is long enough to cover lines.
        is_crowded = len(legend) > 6 and figure.get_layout_engine() is not None
        is_outside = is_crowded or isinstance(figure, NotebookFigure)
        legend_artist = ax.legend(
            [handle for handle, _ in legend],
            ["-"] * len(legend),  # set below, since Matplotlib hides labels that start with _
            title=_truncate_label(legend_title),
            frameon=False,
            fontsize=9,
            title_fontsize=9,
            alignment="left",
            **(outside_position if is_outside else {}),
        )
        legend_artist.get_title().set_parse_math(False)
        for text, (_, label) in zip(legend_artist.get_texts(), legend, strict=True):
            text.set(text=_truncate_label(label), parse_math=False)
    return figure


def _truncate_label(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= 32 else f"{label[:15]}…{label[-16:]}"
