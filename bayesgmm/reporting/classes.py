"""Plots of who is in each class: people's paths, their probabilities, and the risk factors."""

from collections.abc import Mapping
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bayesgmm.data.formula import require_columns
from bayesgmm.errors import ModelError
from bayesgmm.models.base import whole_number
from bayesgmm.models.graph import CLASS
from bayesgmm.models.outcome import Outcome
from bayesgmm.reporting.canvas import GREY, caption, colour, label, marker, panels, plain, single, whole_ticks
from bayesgmm.results.latent_classes import ClassFit

_MOST_NAMED = 6  # covariates whose values a caption gives
_WIDEST = 1e3  # odds ratios' intervals leave the frame beyond this factor


def rates(part: Outcome) -> np.ndarray:
    """Each row's outcome, per unit of exposure if there is one."""
    return part.panel.y / np.exp(part.family.offset(part.panel))


def plot_paths(
    fit: ClassFit, people: int = 60, figure: Figure | None = None, outcome: str | None = None
) -> Figure:
    """A panel for each class: the observed paths of a random sample of its people, under its curve."""
    model, rng, most = fit.model, np.random.default_rng(fit.seed), whole_number("people", people, 1, 100_000)
    part = model.part(outcome) if outcome else model.parts[0]
    panel, merge = part.panel, model.merge(part)
    assigned = (fit.probabilities[part.rows(model.panel)[1]] @ merge).argmax(axis=1) + 1
    y, ends = rates(part), np.append(panel.starts[1:], len(panel.y))
    # Few whole values would hide most paths behind one another.
    jittered = bool(np.ptp(y) <= 20 and (y % 1 == 0).all())
    shifts = rng.uniform(-1, 1, len(assigned)) * min(0.15, 0.04 * np.ptp(y)) * jittered
    points = np.column_stack([panel.times, y + shifts[panel.person]])
    figure, grid = panels(part.classes, figure, sharex=True, sharey=True)
    for k, ax in enumerate(grid, 1):
        members = np.flatnonzero(assigned == k)
        paths = [points[panel.starts[n] : ends[n]] for n in rng.permutation(members)[:most]]
        ax.add_collection(LineCollection(paths, colors=colour(k), linewidths=0.6, alpha=0.35))
        ax.plot(
            *np.reshape([path for path in paths if len(path) == 1], (-1, 2)).T,
            ".",
            color=colour(k),
            markersize=2,
        )
        ax.plot(part.times, fit.parameters[f"{part.prefix}trajectory"][k - 1], color="black", linewidth=2)
        caption(ax, f"Class {k}: {f'{len(paths)} of ' * (len(paths) < len(members))}{len(members):,} people")
        whole_ticks(ax.xaxis, part.times)
    exposure = f" per unit of {part.family.exposure}" if part.family.exposure else ""
    label(figure, model.time, f"{panel.roles.outcome}{exposure}{' (jittered)' * jittered}")
    return figure


def plot_membership(fit: ClassFit, figure: Figure | None = None) -> Figure:
    """A panel for each class: its probability among the people assigned to it, with their average."""
    classes, assigned = fit.model.classes, fit.probabilities.argmax(axis=1) + 1
    if classes == 1:
        raise ModelError("A model with one class has no membership probabilities. Fit two or more.")
    edges, appa = np.arange(20 // classes, 21) / 20, fit.classification()["appa"]
    figure, grid = panels(classes, figure, 2.2, sharex=True)
    for k, ax in enumerate(grid, 1):
        own = fit.probabilities[assigned == k, k - 1].clip(max=1)
        ax.stairs(np.histogram(own, edges)[0], edges, fill=True, color=colour(k))
        ax.axvline(appa[k], color="black", linestyle="--", linewidth=1)
        caption(ax, f"Class {k}: average {appa[k]:.2f}" if len(own) else f"Class {k}: nobody")
        whole_ticks(ax.yaxis, np.zeros(1))
    label(figure, "Probability of the assigned class", "People")
    return figure


def plot_odds_ratios(fit: ClassFit, reference: int | None = None, ax: Axes | None = None) -> Axes:
    """Odds ratios with 95% intervals on a log scale. Hollow marks rest on almost nobody."""
    table = fit.odds_ratios(reference).reset_index()
    if table.empty:
        raise ModelError("There are no odds ratios. Fit two or more classes with membership='~ x'.")
    terms, classes = pd.Index(table["term"].unique()), table[CLASS].unique()
    ax = single(ax, 1.4 + len(terms) * (0.25 + 0.15 * len(classes)))
    values = table[["estimate", "lower", "upper"]].clip(1 / _WIDEST**2, _WIDEST**2)
    for k, shift in zip(classes, np.linspace(-0.4, 0.4, len(classes) + 2)[1:-1], strict=True):
        own = table[CLASS] == k
        rows, sparse = terms.get_indexer(table.loc[own, "term"]) + shift, table.loc[own, "sparse"]
        ax.hlines(rows, values.loc[own, "lower"], values.loc[own, "upper"], color=colour(k))
        fills = np.where(sparse, "white", colour(k))
        ax.scatter(
            values.loc[own, "estimate"], rows, 30, fills, marker=marker(k), edgecolors=colour(k), zorder=3
        )
        ax.plot([], [], color=colour(k), marker=marker(k), label=f"Class {k}")
    ends = np.append(values.clip(1 / _WIDEST, _WIDEST), 1)
    low, high = np.nanmin(ends), np.nanmax(ends)
    margin = (high / low) ** 0.05
    ax.axvline(1, color=GREY, linewidth=0.8, linestyle="--")
    ax.set(xscale="log", xlim=(low / margin, high * margin), ylim=(len(terms) - 0.5, -0.5))
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_yticks(range(len(terms)), [plain(term) for term in terms])
    ax.set_xlabel(f"Odds ratio against class {reference or fit.model.assembly.membership.reference}")
    hollow = " Hollow: almost nobody has or lacks the factor." * bool(table["sparse"].any())
    caption(ax, f"Lines: 95% {fit.interval} intervals.{hollow}")
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_class_probabilities(
    fit: ClassFit, covariate: str, at: Mapping[str, Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Class probabilities against one membership covariate, with 95% intervals."""
    design = fit.model.assembly.membership.design
    if not design.variables:
        raise ModelError("The model has no membership covariates. Fit it with membership='~ x'.")
    require_columns([covariate], design.variables, "the plot (among the membership covariates)")
    if several := [name for name, value in (at or {}).items() if np.ndim(value)]:
        raise ModelError(f"at= needs one value for {several[0]!r}. Draw a plot for each.")
    seen = fit.model.panel.people[covariate].dropna()
    levels = design.levels.get(covariate) or (sorted(seen.unique()) if seen.nunique() <= 2 else None)
    table = fit.class_probabilities(
        {**(at or {}), covariate: levels or np.linspace(seen.min(), seen.max(), 50)}
    )
    ax, shifts = single(ax), np.linspace(-0.25, 0.25, fit.model.classes + 2)[1:-1]
    for k, own in table.groupby(CLASS):
        style: dict[str, Any] = {"color": colour(k), "marker": marker(k), "label": f"Class {k}"}
        if levels:
            places = np.arange(len(levels)) + shifts[k - 1]
            ax.vlines(places, own["lower"], own["upper"], color=colour(k))
            ax.plot(places, own["estimate"], linestyle="", **style)
        else:
            ax.fill_between(
                own[covariate], own["lower"], own["upper"], color=colour(k), alpha=0.2, linewidth=0
            )
            ax.plot(own[covariate], own["estimate"], markevery=7, markersize=4, **style)
    if levels:
        ax.set_xticks(range(len(levels)), [_shown(level) for level in levels])
        ax.set_xlim(-0.5, len(levels) - 0.5)
    others = [name for name in design.variables if name != covariate and name in table]
    others.sort(key=lambda name: name not in (at or {}))
    shown = max(_MOST_NAMED, len(at or {}))
    held = ", ".join(f"{name} = {_shown(table[name].iloc[0])}" for name in others[:shown])
    held += f", and typical values of {len(others) - shown} more" * (len(others) > shown)
    ax.set(xlabel=plain(covariate), ylabel="Class probability", ylim=(0, 1))
    caption(
        ax,
        f"{'Lines' if levels else 'Bands'}: 95% {fit.interval} intervals."
        + f"\n{fill(f'At {held}', 75)}" * bool(held),
    )
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else plain(value)
