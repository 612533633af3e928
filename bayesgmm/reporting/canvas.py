"""What the plots share: a grid of panels, and users' text kept as text."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, which colour-blind readers can tell apart; markers differ too.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999")
MARKERS = "os^DvP*"
GREY = "0.35"


def plain(text: object) -> str:
    """Text that matplotlib will not take for a formula."""
    return str(text).replace("$", r"\$")


def colour(k: int) -> str:
    """The colour of class k, counting from 1."""
    return COLOURS[(k - 1) % len(COLOURS)]


def marker(k: int) -> str:
    """The marker of class k."""
    return MARKERS[(k - 1) % len(MARKERS)]


def single(ax: Axes | None, height: float = 4.2) -> Axes:
    """The user's axes, or new ones."""
    ax = ax or plt.subplots(figsize=(7, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(
    count: int, figure: Figure | None, height: float = 2.7, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """Rows of up to three panels, or two by two, in the user's empty figure or a new one."""
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = figure or plt.figure(layout="constrained")
    figure.set_size_inches(7.5 if count > 1 else 5, height * rows + 0.5)
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for n, ax in enumerate(grid):
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=8, labelbottom=n + columns >= count or not sharing.get("sharex"))
        ax.locator_params(nbins=5)
    for ax in grid[count:]:
        ax.remove()
    return figure, grid[:count]


def caption(ax: Axes, text: str) -> None:
    """A small title at the left."""
    ax.set_title(plain(text), fontsize=9, loc="left")


def label(figure: Figure, across: str, up: str) -> None:
    """Name the axes that all panels share."""
    figure.supxlabel(plain(across), fontsize=10)
    figure.supylabel(plain(up), fontsize=10)


def whole_ticks(axis: Any, values: np.ndarray) -> None:
    """Keep ticks on whole numbers where the values are."""
    axis.set_major_locator(MaxNLocator(6, integer=bool((values % 1 == 0).all()), steps=[1, 2, 5, 10]))
