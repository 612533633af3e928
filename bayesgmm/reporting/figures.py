"""The figures of each kind of result, as images that a page can hold."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from bayesgmm.reporting import classes, criticism
from bayesgmm.reporting.tables import numbered
from bayesgmm.reporting.trees import MAX_LEAVES
from bayesgmm.results.checks import PredictiveChecks
from bayesgmm.results.fit import Fit
from bayesgmm.results.latent_classes import ClassFit
from bayesgmm.results.posterior import Posterior
from bayesgmm.selection.sweep import ClassSweep
from bayesgmm.trees.tree import Tree

_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "bayesgmm"}
_MOST_COVARIATES = 4

#: Draws on an empty figure, or makes its own, and returns it.
type Draw = Callable[..., Figure]
type Plan = Iterator[tuple[str, str, Draw]]  # name, title, drawing


@dataclass(frozen=True)
class Picture:
    """A figure as an address that holds it."""

    title: str
    source: str


def figures(
    result: Any, fit: Fit | None, checks: Sequence[PredictiveChecks], paths: bool
) -> dict[str, Picture]:
    """The figures of a result and of its main fit, by name."""
    plan = [*_of_result(result), *(_of_classes(fit, checks, paths) if isinstance(fit, ClassFit) else ())]
    if isinstance(fit, Posterior) and fit.method == "nuts":
        plan.append(("traces", "Traces of the slowest parameters", partial(criticism.plot_traces, fit)))
    with plt.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the fonts
        return {name: Picture(title, _source(draw)) for name, title, draw in plan}


def _of_result(result: Any) -> Plan:
    if isinstance(result, ClassSweep):
        yield "criteria_plot", "Criteria", _on_axes(criticism.plot_criteria, result)
        yield "every_model", "Curves of every model", partial(criticism.plot_every_model, result)
    elif isinstance(result, Tree):
        if len(result.root.leaves) <= MAX_LEAVES:
            yield "tree", "The tree", lambda _: result.plot()
    elif not isinstance(result, Fit):
        yield "importance", "Importance", lambda _: result.plot_importance()


def _of_classes(fit: Any, checks: Sequence[PredictiveChecks], paths: bool) -> Plan:
    model = fit.model
    for n, (part, own_checks) in enumerate(zip(model.parts, checks, strict=True)):
        name = part.panel.roles.outcome
        curves = (fit.outcome(name) if len(model.parts) > 1 else fit).plot_trajectories
        yield numbered("curves", n), f"Class curves of {name}", _on_axes(curves)
        if paths:
            title = f"People's paths of {name}, under their class's curve"
            yield numbered("paths", n), title, partial(classes.plot_paths, fit, 60, outcome=name)
        title = f"Simulated and observed statistics of {name}"
        yield numbered("checks_plot", n), title, partial(criticism.plot_checks, own_checks)
    if model.classes > 1:
        yield "membership", "Membership probabilities", partial(classes.plot_membership, fit)
    if count := len(fit.odds_ratios()):
        yield "odds_plot", "Odds ratios", _on_axes(classes.plot_odds_ratios, fit, height=1.4 + 0.28 * count)
        design, people = model.assembly.membership.design, model.panel.people
        numbers = [x for x in design.variables if x not in design.levels and people[x].nunique() > 2]
        for n, name in enumerate(numbers[:_MOST_COVARIATES]):
            draw = _on_axes(classes.plot_class_probabilities, fit, name)
            yield numbered("covariate", n), f"Class probabilities by {name}", draw


def _on_axes(plot: Callable[..., Any], *arguments: Any, height: float = 4.0) -> Draw:
    def draw(figure: Figure) -> Figure:
        figure.set_size_inches(7.5, height)
        return plot(*arguments, ax=figure.add_subplot()).figure

    return draw


def _source(draw: Draw) -> str:
    figure, content = draw(Figure(layout="constrained")), io.BytesIO()
    if engine := figure.get_layout_engine():  # left to savefig, this would cost a second drawing
        engine.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(content, format="svg", metadata={"Date": None})
    plt.close(figure)
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
