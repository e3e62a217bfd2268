"""The one style that all figures share."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
GREY, INK = "#999999", "#222222"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, "#56B4E9", INK)

_LONGEST_LABEL = 40


class NotebookFigure(Figure):
    """A figure that shows itself once in a notebook, and that pyplot does not keep alive."""

    def _repr_png_(self) -> bytes:
        return as_png(self)


def as_png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, Any]:
    """Return a figure and its axes, as `pyplot.subplots` does."""
    size = size or (max(6.4, 3.3 * columns), max(4.0, 2.6 * rows))
    figure = NotebookFigure(figsize=size, dpi=100, layout="constrained", facecolor="white")
    axes = figure.subplots(rows, columns, **options)
    for ax in np.ravel(axes):
        ax.set_prop_cycle(color=COLOURS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="#EBEBEB", linewidth=0.8)
        ax.set_axisbelow(True)
    return figure, axes


def plain(label: object) -> str:
    """Return a user's label as short text that matplotlib will not read as mathematics."""
    text = " ".join(str(label).split())
    if len(text) > _LONGEST_LABEL:
        text = text[: _LONGEST_LABEL - 1] + "…"
    return text.replace("$", r"\$")
