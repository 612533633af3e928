"""Plots of screening and exploration, drawn from their tables."""

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def importance(table: pd.DataFrame, label: str, threshold: float | None = None) -> "Figure":
    """A row per predictor and a mark per column. With a `threshold`, the first column is drawn as bars."""
    from bayesgmm.reporting.canvas import COLOURS, MARKERS

    figure, (axes,) = _panels(1, 7.5, 1.4 + 0.33 * len(table))
    rows = np.arange(len(table))
    if threshold is not None:
        axes.barh(rows, table.iloc[:, 0], color="0.85", label="overall")
        axes.axvline(threshold, color="0.2", linestyle="--", linewidth=1, label="needed overall")
        table = table.iloc[:, 1:]
    offsets = np.linspace(-0.25, 0.25, table.shape[1] + 2)[1:-1]
    for (name, values), offset, marker, colour in zip(table.items(), offsets, cycle(MARKERS), cycle(COLOURS)):
        axes.plot(values, rows + offset, marker, color=colour, markersize=5, label=name)
    axes.axvline(0, color="0.5", linewidth=0.8)
    axes.set_yticks(rows, _plain(table.index))
    axes.set(xlabel=label, ylim=(len(table) - 0.5, -0.5))
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def path(table: pd.DataFrame, tuned: float, title: str) -> "Figure":
    """A line per coefficient, the ten largest named. A table with rows by level gets a panel per level."""
    panels = {title: table}
    if table.index.nlevels > 1:
        panels = {level: rows.droplevel(0) for level, rows in table.groupby(level=0, sort=False)}
    figure, grid = _panels(len(panels), 7 if len(panels) == 1 else 4.5, 4.2)
    leading = table.abs().mean().nlargest(10).index
    for axes, (name, rows) in zip(grid, panels.items(), strict=True):
        axes.plot(rows.index, rows.loc[:, rows.any()].to_numpy(), color="0.85", linewidth=0.8)
        lines = axes.plot(rows.index, rows[leading].to_numpy())
        lines.append(axes.axvline(tuned, color="0.2", linestyle="--", linewidth=1))
        axes.set(
            xscale="log",
            xlabel="Penalty",
            ylabel="Coefficient per standard deviation",
            title=_plain([name])[0],
        )
        axes.invert_xaxis()
    figure.legend(lines, [*_plain(leading), "tuned penalty"], loc="outside right upper", frameon=False)
    return figure


def dependence(table: pd.DataFrame, title: str) -> "Figure":
    """A line per column if the index has one level, and a map per column if it has two."""
    names, outputs = _plain(table.index.names), _plain(table.columns)
    if table.index.nlevels == 1:
        figure, (axes,) = _panels(1, 6, 4)
        style = "o" if isinstance(table.index, pd.CategoricalIndex) else "o-" if len(table) < 10 else "-"
        lines = axes.plot(_positions(table.index, axes.xaxis), table.to_numpy(), style)
        axes.set(xlabel=names[0], ylabel=outputs[0] if len(outputs) == 1 else None, title=title)
        if len(outputs) > 1:
            axes.legend(lines, outputs, frameon=False)
        return figure
    figure, grid = _panels(len(outputs), 5.5, 4.2)
    for axes, output, (_, values) in zip(grid, outputs, table.items(), strict=True):
        cells = values.unstack(0)
        across, up = _positions(cells.columns, axes.xaxis), _positions(cells.index, axes.yaxis)
        figure.colorbar(axes.pcolormesh(across, up, cells.to_numpy(), shading="nearest"), label=output)
        axes.set(xlabel=names[0], ylabel=names[1], title=title)
    return figure


def tree(table: pd.DataFrame) -> "Figure":
    """The root at the left and a line for each leaf, so that large trees stay legible."""
    depth, leaf = table["depth"].to_numpy(), table["leaf"].to_numpy()
    figure, (axes,) = _panels(1, 2.3 * (depth.max() + 1.5), 0.6 + 0.55 * leaf.sum())
    height = np.cumsum(leaf).astype(float)
    for node in np.flatnonzero(~leaf)[::-1]:
        branches = node + np.flatnonzero(depth[node:] == depth[node] + 1)[:2]
        height[node] = height[branches].mean()
        corners = np.array([1, 0.5, 0.5, 1]) + depth[node]
        axes.plot(corners, height[branches].repeat(2), corners[1::-1] - 0.5, [height[node]] * 2, color="0.6")
    predictions = table.iloc[:, 4:]
    predictions = predictions.iloc[:, 1:] if predictions.shape[1] == 2 else predictions
    for node, (condition, n) in enumerate(zip(_plain(table["condition"]), table["n"], strict=True)):
        text = f"{condition}\n{' / '.join(f'{value:.3g}' for value in predictions.iloc[node])}  (n = {n:,})"
        box = {"boxstyle": "round", "facecolor": "#dbe9f6" if leaf[node] else "white", "edgecolor": "0.6"}
        axes.text(depth[node], height[node], text, ha="center", va="center", fontsize=8, bbox=box)
    axes.set(xlim=(-0.5, depth.max() + 0.5), ylim=(leaf.sum() + 0.5, 0.5))
    axes.set_title(" / ".join(_plain(predictions.columns)), fontsize=10)
    axes.set_axis_off()
    return figure


def _panels(count: int, width: float, height: float) -> tuple["Figure", list[Any]]:
    import matplotlib.pyplot as plt

    columns = min(count, 3)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(width * columns, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _positions(index: pd.Index, axis: Any) -> np.ndarray:
    """Where an index's values lie on an axis. Levels are spaced evenly and named."""
    if not isinstance(index, pd.CategoricalIndex):
        return index.to_numpy(float)
    axis.set_ticks(range(len(index)), _plain(index))
    return np.arange(len(index))


def _plain(texts: Any) -> list[str]:
    """Users' names with dollar signs escaped, which Matplotlib would read as mathematics."""
    return [str(text).replace("$", r"\$") for text in texts]
