"""Plots of model trees and forests."""

from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesgmm.errors import ModelError
from bayesgmm.models.mixture import GrowthMixture
from bayesgmm.models.sem.model import SEM
from bayesgmm.reporting import canvas
from bayesgmm.reporting.canvas import COLOURS
from bayesgmm.reporting.curves import weighted_means
from bayesgmm.trees import leaves, text
from bayesgmm.trees.forest import Forest
from bayesgmm.trees.nodes import Node
from bayesgmm.trees.parameters import Names
from bayesgmm.trees.tree import Tree

MAX_LEAVES = 64
_MOST_SHOWN = 8
_LEVEL, _PANEL = 1.15, 1.9  # inches


def plot_tree(tree: Tree, parameters: Names = None) -> Figure:
    """The splits above a panel for each leaf."""
    count, depth = len(tree.root.leaves), max(len(path) for _, path in tree.root.walk())
    if count > MAX_LEAVES:
        raise ModelError(
            f"The tree has {count} leaves, and a plot shows {MAX_LEAVES}. Prune it, or set max_depth."
        )
    top = _LEVEL * depth + 0.3
    width, height = max(2.3 * count, 3.5) + 0.8, top + _PANEL + 0.9
    figure = plt.figure(figsize=(width, height))
    frame = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    frame.axis("off")
    step, panels = (width - 0.8) / count, []
    for n, leaf in enumerate(tree.root.leaves):
        box = ((0.7 + (n + 0.06) * step) / width, 0.55 / height, 0.88 * step / width, _PANEL / height)
        panels.append(figure.add_axes(box))
        panels[-1].set_title(f"Leaf {n + 1} (n = {leaf.n:,})", fontsize=9)
    _branches(frame, tree, tree.root, 0, [0.7 + (n + 0.5) * step for n in range(count)], top + 0.05)
    if parameters is None and (curves := _curves(tree)):
        _draw_curves(tree, panels, curves)
    else:
        _draw_estimates(tree, panels, parameters)
    return figure


def _branches(
    ax: Axes, tree: Tree, node: Node, depth: int, places: list[float], bottom: float
) -> tuple[float, float]:
    """Draw a node and all below it, taking leaves' places from the list. Returns its own place."""
    if not node.split:
        return places.pop(0), bottom
    ends = [_branches(ax, tree, child, depth + 1, places, bottom) for child in node.children]
    x, y = (ends[0][0] + ends[1][0]) / 2, 0.4 + _LEVEL * depth
    style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8, "parse_math": False}
    for yes, (end_x, end_y) in zip((True, False), ends, strict=True):
        ax.plot([x, end_x, end_x], [y, y, end_y], color="0.55", linewidth=1, zorder=1)
        label = fill(text.answer(node, yes, tree.predictors, 52), 26)
        ax.text(end_x, y + 0.5, label, bbox={"facecolor": "white", "edgecolor": "none", "pad": 1.5}, **style)
    name, evidence = tree.predictors[node.split.variable].name, tree.grower.rule.evidence
    label = f"{fill(str(name), 26)}\n{evidence} = {node.chosen.evidence:.1f}\n"
    label += f"{text.p_value(node.chosen.log_p)}, BIC {node.split.delta_bic:+.0f}"
    ax.text(
        x,
        y,
        label,
        bbox={"boxstyle": "round,pad=0.4", "facecolor": "#EAF2F8", "edgecolor": COLOURS[0]},
        **style,
    )
    return x, y


def _curves(tree: Tree) -> dict[int, tuple[pd.DataFrame, pd.Series]]:
    """By leaf, the fitted curves and the observed means. There are none unless the model is one of growth."""
    model, curves = tree.model, {}
    for leaf, group in tree.groups.items():
        values = {name: value[0] for name, value in leaves.reported(group).items()}
        if isinstance(model, GrowthMixture):
            labels = group.fitter.target.graph.labels("trajectory")["time"]
            names = [f"Class {k} ({share:.0%})" for k, share in enumerate(values["share"], 1)]
            curves[leaf] = pd.DataFrame(values["trajectory"].T, labels, names), _observed(model, group.people)
        elif isinstance(model, SEM) and (waves := _waves(model)):
            places = [model.table.place[name] for name in waves]
            means = model.moments(model.theta(values), group.people)[0][:, places]
            observed = pd.DataFrame(model.values[group.people][:, places], columns=waves).mean()
            curves[leaf] = pd.DataFrame(means.T, waves, [str(name) for name in model.table.groups]), observed
    return curves


def _waves(model: SEM) -> list[str]:
    """The repeated measures of a latent growth model: indicators of a factor whose loadings are all one."""
    for factor in model.table.latent:
        rows = [row for row in model.table.rows if row.op == "=~" and row.lhs == factor and row.group == 0]
        if len(rows) > 2 and all(row.value == 1 and row.rhs in model.table.outcomes for row in rows):
            return [row.rhs for row in rows]
    return []


def _observed(model: GrowthMixture, people: np.ndarray) -> pd.Series:
    people = np.sort(people)
    return next(weighted_means(model.panel.take(people), model.family, model.weights[None, people]))


def _draw_curves(tree: Tree, panels: list[Axes], curves: dict[int, tuple[pd.DataFrame, pd.Series]]) -> None:
    model = tree.model
    for leaf, ax in enumerate(panels, 1):
        if leaf > 1:
            ax.sharex(panels[0])
            ax.sharey(panels[0])
        ax.tick_params(labelsize=8, labelleft=leaf == 1)
        ax.spines[["top", "right"]].set_visible(False)
        if leaf in curves:
            fitted, observed = curves[leaf]
            times = fitted.index if isinstance(model, GrowthMixture) else np.arange(len(fitted))
            for k, name in enumerate(fitted):
                ax.plot(times, fitted[name], color=canvas.colour(k + 1), linewidth=2, label=name)
            ax.plot(
                observed.index if isinstance(model, GrowthMixture) else times,
                observed,
                "o",
                color="0.25",
                markersize=2.5,
            )
            for label in ax.legend(fontsize=7, frameon=False).get_texts() if fitted.shape[1] > 1 else ():
                label.set_parse_math(False)
            if isinstance(model, GrowthMixture):
                ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
                ax.set_xlabel(model.time, fontsize=8, parse_math=False)
            else:
                crowded = sum(map(len, fitted.index)) > 20
                ax.set_xticks(times, fitted.index, parse_math=False, rotation=40 * crowded)
    outcome = f"Expected {model.outcome}" if isinstance(model, GrowthMixture) else "Implied mean"
    panels[0].set_ylabel(f"{outcome}\n(points: observed)", fontsize=8, parse_math=False)


def _draw_estimates(tree: Tree, panels: list[Axes], parameters: Names) -> None:
    """The named parameters; by default the focus, or else those that differ most between leaves."""
    chosen = (
        tree.grower.focus if parameters is None else tree.grower.parameters.find(parameters, "parameters")
    )
    if not len(chosen):
        se = tree.summary()["se"].groupby("parameter", sort=False).mean()
        chosen = np.sort(
            np.argsort(
                -(tree.estimates.std() / se[tree.estimates.columns]).fillna(0).to_numpy(), kind="stable"
            )[:_MOST_SHOWN]
        )
    size = min(8.0, 90 / len(chosen))
    for ax, (_, row) in zip(panels, tree.estimates.iloc[:, chosen].iterrows(), strict=True):
        ax.set(xticks=[], yticks=[], ylim=(max(len(row), 5) - 0.3, -0.7))
        ax.spines[:].set_color("0.7")
        for line, (name, value) in enumerate(row.items()):
            ax.text(0.03, line, name, fontsize=size * min(1, 26 / len(name)), va="center", parse_math=False)
            ax.text(
                0.97, line, "-" if np.isnan(value) else f"{value:.3g}", fontsize=size, va="center", ha="right"
            )


def plot_importance(forest: Forest, focus: Names = None, ax: Axes | None = None) -> Axes:
    """Bars for the 25 leading predictors, with two Monte Carlo standard errors."""
    table = forest.importance(focus).head(25)[::-1]
    ax = canvas.single(ax, 1.2 + 0.28 * len(table))
    ax.barh(
        range(len(table)), table["importance"], xerr=2 * table["se"].fillna(0), color=COLOURS[0], ecolor="0.3"
    )
    ax.set_yticks(range(len(table)), table.index, parse_math=False)
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.set_xlabel("Rise in out-of-bag −2 log L per person")
    return ax


def plot_partial_dependence(forest: Forest, predictor: str, parameters: Names = None) -> Figure:
    """A panel for each parameter; by default for the focus, or else for the first twelve."""
    table = forest.partial_dependence(predictor, parameters or forest.grower.options.focus)
    table = table.iloc[:, :12] if parameters is None else table
    numeric = forest.grower.predictors[forest.names.index(predictor)].levels is None
    figure, grid = canvas.panels(table.shape[1], None, 2.3)
    for ax, name in zip(grid, table, strict=True):
        ax.plot(
            table.index if numeric else range(len(table)),
            table[name],
            "o-" if numeric else "o",
            color=COLOURS[0],
            markersize=4,
        )
        if not numeric:
            labels = [str(level) for level in table.index]
            ax.set_xticks(
                range(len(table)), labels, parse_math=False, rotation=90 * (sum(map(len, labels)) > 24)
            )
            ax.margins(x=0.2)
        canvas.caption(ax, name)
    canvas.label(figure, predictor, "Average estimate")
    return figure
