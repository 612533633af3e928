"""The plot of class curves."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesgmm.data.panel import Panel
from bayesgmm.families.base import Family
from bayesgmm.models.graph import CLASS
from bayesgmm.reporting import canvas
from bayesgmm.results.mixture import MixtureFit

_MOST_POINTS = 40
_FEWEST_SEEN = 0.5  # expected observations of a class at a time, below which it has no data there


def weighted_means(panel: Panel, family: Family, weights: np.ndarray) -> Iterator[pd.Series]:
    """For each row of weights for the people, the outcome's mean by time.

    Visits at people's own times are gathered into bins. With exposure, the mean is a rate.
    """
    times = panel.times
    bins = times if len(np.unique(times)) <= _MOST_POINTS else pd.qcut(times, 15, duplicates="drop")
    parts = pd.DataFrame({"seen": 1.0, "time": times, "y": panel.y, "risk": np.exp(family.offset(panel))})
    for own in weights:
        sums = parts.mul(own[panel.person], axis=0).groupby(bins).sum().query("seen >= @_FEWEST_SEEN")
        yield (sums["y"] / sums["risk"]).set_axis(sums["time"] / sums["seen"])


def _seen_between(fit: MixtureFit, k: int) -> tuple[float, float]:
    """The first and last times at which a class has data."""
    panel = fit.model.panel
    seen = pd.Series(fit.probabilities[panel.person, k - 1]).groupby(panel.times).sum()
    inside = seen.index[(seen.cumsum() >= _FEWEST_SEEN) & (seen[::-1].cumsum() >= _FEWEST_SEEN)]
    return (inside.min(), inside.max()) if len(inside) else (np.inf, -np.inf)


def plot_trajectories(fit: MixtureFit, at: Mapping[str, Any] | None = None, ax: Axes | None = None) -> Axes:
    """Class curves with 95% bands over the observed means. A curve fades where its class has no data."""
    model, structure = fit.model, fit.model.structure
    ax = canvas.single(ax, 4.5)
    smooth = np.isfinite(structure.curve.design.degrees(model.time)).all() or len(structure.times) > 8
    smooth &= not any(model.time in design.levels for design in structure.formulas)
    times = np.union1d(
        structure.times, np.linspace(structure.times[0], structure.times[-1], 80) if smooth else []
    )
    means, shown = weighted_means(model.panel, model.family, fit.probabilities.T * model.weights), []
    for (k, curve), dots in zip(fit.trajectories(times, at).groupby(CLASS), means, strict=True):
        colour, marker, (first, last) = canvas.colour(k), canvas.marker(k), _seen_between(fit, k)
        seen = curve[(times >= first) & (times <= last)]
        ax.plot(times, curve["estimate"], color=colour, alpha=0.35, linestyle=":")
        ax.plot(seen[model.time], seen["estimate"], color=colour, linewidth=2)
        ax.fill_between(seen[model.time], seen["lower"], seen["upper"], color=colour, alpha=0.2, linewidth=0)
        ax.plot(dots.index, dots.to_numpy(), marker, color=colour, markersize=4, alpha=0.8)
        ax.plot([], [], color=colour, marker=marker, markersize=4, label=f"Class {k} ({fit.shares[k]:.1%})")
        shown += [seen["estimate"], dots, seen["lower"], seen["upper"]]
    # The faded parts and very wide bands may leave the frame, so that they do not flatten the rest.
    values = pd.concat(shown[0::4] + shown[1::4])
    reach = np.ptp(values) / 2
    values = pd.concat(shown).clip(values.min() - reach, values.max() + reach)
    ax.set_ylim(values.min() - reach / 12, values.max() + reach / 12)
    ax.xaxis.set_major_locator(
        MaxNLocator(integer=bool((structure.times % 1 == 0).all()), steps=[1, 2, 5, 10])
    )
    ax.set_xlabel(model.time, parse_math=False)
    ax.set_ylabel(f"Expected {model.outcome}", parse_math=False)
    title = f"Curves{structure.conditions(at)}\n" * bool(structure.conditions(at))
    title += f"Bands: 95% {fit.interval} intervals. Points: observed means."
    ax.set_title(title, fontsize=9, loc="left", parse_math=False, wrap=True)
    ax.legend(frameon=False)
    return ax
