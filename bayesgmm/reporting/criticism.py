"""Plots that judge fits: criteria, every model's curves, predictive checks, the gradient function, traces."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesgmm.models.graph import CLASS
from bayesgmm.models.mixture import GrowthMixture
from bayesgmm.reporting.canvas import GREY, caption, colour, label, marker, panels, plain, single, whole_ticks
from bayesgmm.reporting.classes import rates
from bayesgmm.results.checks import PredictiveChecks
from bayesgmm.results.mixture import MixtureFit
from bayesgmm.results.posterior import Posterior
from bayesgmm.selection.gradient import GradientFunction, gradient_function
from bayesgmm.selection.sweep import ClassSweep

_CRITERIA = {"bic": "BIC", "abic": "Adjusted BIC", "aic": "AIC", "icl": "ICL", "loo": "LOO"}
_STATISTICS = {
    "zeros": "Share of zeros",
    "correlation_next": "Correlation of next visits",
    "correlation_ends": "Correlation of first and last",
}
_MOST_TRACED = 250


def plot_criteria(sweep: ClassSweep, ax: Axes | None = None) -> Axes:
    """Information criteria against the number of classes. Fits that cannot be recommended are shaded."""
    ax, table = single(ax), sweep.table
    for n, name in enumerate((name for name in _CRITERIA if name in table), 1):
        width = 2 if name == "bic" else 1
        ax.plot(
            table[name],
            color=colour(n),
            marker=marker(n),
            markersize=4,
            linewidth=width,
            label=_CRITERIA[name],
        )
    if sweep.best_classes is not None:
        ax.axvline(sweep.best_classes, color=GREY, linestyle="--", linewidth=1, label="Recommended")
    for k, why in table.loc[table["excluded"] != "", "excluded"].items():
        ax.axvspan(k - 0.2, k + 0.2, color="0.92", zorder=0)
        ax.text(
            k, 0.98, why, transform=ax.get_xaxis_transform(), rotation=90, ha="center", va="top", fontsize=8
        )
    ax.set(xlabel="Number of classes", ylabel="Criterion (lower is better)", xticks=table.index)
    ax.ticklabel_format(axis="y", useOffset=False, style="plain")
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_every_model(sweep: ClassSweep, figure: Figure | None = None) -> Figure:
    """A panel of class curves for each number of classes."""
    figure, grid = panels(len(sweep.fits), figure, sharex=True, sharey=True)
    for ax, (count, fit) in zip(grid, sweep.fits.items(), strict=True):
        times = fit.model.structure.times
        for k, curve in enumerate(fit.parameters["trajectory"], 1):
            share, every = f"{fit.shares[k]:.0%}", max(1, len(times) // 5)
            ax.plot(
                times, curve, color=colour(k), marker=marker(k), markersize=3, markevery=every, label=share
            )
        note = "recommended" if count == sweep.best_classes else sweep.table.loc[count, "excluded"]
        caption(ax, f"{count} class{'es' * (count > 1)}" + f": {note.replace(' and ', ',\n')}" * bool(note))
        ax.legend(loc="upper left", frameon=False, fontsize=7, handlelength=1, columnspacing=0.8, ncols=3)
        whole_ticks(ax.xaxis, times)
    model = fit.model
    _frame_curves(ax, model, 0.1 * -(-count // 3))
    label(figure, model.time, f"Expected {model.outcome}")
    if conditions := model.structure.conditions():
        figure.suptitle(plain(f"Curves{conditions}"), fontsize=9, wrap=True)
    return figure


def _frame_curves(ax: Axes, model: GrowthMixture, legend: float) -> None:
    """Let curves leave the frame where they leave the data, and add a share of its height for a legend."""
    observed = rates(model.structure)
    (low, high), margin = ax.get_ylim(), 0.05 * np.ptp(observed)
    low, high = max(low, observed.min() - margin), min(high, observed.max() + margin)
    ax.set_ylim(low, high + (high - low) * legend)


def plot_checks(checks: PredictiveChecks, figure: Figure | None = None) -> Figure:
    """A panel for each statistic: its simulated values, and a line at the observed one."""
    figure, grid = panels(len(checks.table), figure, 2.0)
    for ax, (name, row) in zip(grid, checks.table.iterrows(), strict=True):
        simulated = checks.replicates[name]
        ax.stairs(*np.histogram(simulated[np.isfinite(simulated)], 20), fill=True, color="0.75")
        ax.axvline(row["observed"], color=colour(4 if row["flagged"] else 1), linewidth=2)
        title = _STATISTICS.get(name, name.replace("_", " ").capitalize())
        caption(ax, f"{title}\np = {row['p_value']:.2g}" + ", not reproduced" * bool(row["flagged"]))
        ax.set_yticks([])
        ax.spines["left"].set_visible(False)
    figure.supxlabel("Grey: data simulated from the fit. Line: the observed data.", fontsize=9)
    return figure


def plot_gradient(
    fit: MixtureFit, gradient: GradientFunction | None = None, figure: Figure | None = None
) -> Figure:
    """The gradient function as each class's curve moves up and down, and the curves at its highest peaks."""
    gradient = gradient or gradient_function(fit)
    figure, (left, right) = panels(2, figure, 3.2)
    model, curves = fit.model, fit.parameters["trajectory"]
    observed = rates(model.structure)
    profile = gradient.profile[gradient.profile["mean"].between(observed.min(), observed.max())]
    for k, own in profile.groupby(CLASS):
        left.plot(own["mean"], own["gradient"], color=colour(k))
        left.plot(curves[k - 1].mean(), 0, marker(k), color=colour(k), label=f"Class {k}")
        right.plot(model.structure.times, curves[k - 1], color=colour(k), linewidth=1)
    left.axhline(0, color=GREY, linewidth=0.8)
    left.set(xlabel=plain(f"Mean {model.outcome} of a new class"), ylabel="Gradient")
    left.set_ylim(-1.05, np.clip(1.1 * profile["gradient"].max(), 0.3, 3))
    left.legend(frameon=False, fontsize=8)
    caption(left, "Above zero, a new class raises the likelihood")
    for (peak, row), dashes in zip(gradient.peaks.iterrows(), ("--", "-.", ":"), strict=False):
        text = f"Gain {row['gain']:.1f}, share {row['share']:.1%}"
        right.plot(gradient.curves.loc[peak], color="black", linestyle=dashes, label=text)
    if len(gradient.peaks):
        _frame_curves(right, model, 0.3)
        right.legend(loc="upper left", frameon=False, fontsize=8)
    right.set(xlabel=plain(model.time), ylabel=plain(f"Expected {model.outcome}"))
    whole_ticks(right.xaxis, model.structure.times)
    caption(
        right, "Fitted classes and the best new ones" if len(gradient.peaks) else "No new class would gain"
    )
    return figure


def plot_traces(fit: Posterior, figure: Figure | None = None) -> Figure:
    """The chains of the three parameters with the smallest effective sample sizes."""
    ess = fit.summary()["ess_bulk"]
    chains, draws, _ = fit.points.shape
    values = fit.target.graph.flatten(fit.draws).reshape(chains, draws, -1)
    kept = np.arange(0, draws, -(-draws // _MOST_TRACED))
    worst = np.argsort(ess.to_numpy())[:3]
    figure, grid = panels(len(worst), figure, 2.0)
    for ax, n in zip(grid, worst, strict=True):
        for chain in range(chains):
            ax.plot(kept, values[chain, kept, n], color=colour(chain + 1), linewidth=0.5, alpha=0.7)
        caption(ax, f"{ess.index[n][:30]}\nbulk ESS {ess.iloc[n]:,.0f}")
    figure.supxlabel("Draw", fontsize=10)
    return figure
