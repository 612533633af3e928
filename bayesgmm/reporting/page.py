"""The HTML report, and the short form that a notebook shows."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jinja2
from threadpoolctl import threadpool_limits

from bayesgmm.data.files.atomic import PathLike, replacing
from bayesgmm.reporting import checklists, methods
from bayesgmm.reporting.figures import Picture, figures
from bayesgmm.reporting.tables import Table, criteria, numbered, tables
from bayesgmm.results.checks import PredictiveChecks
from bayesgmm.results.fit import Fit
from bayesgmm.results.latent_classes import ClassFit
from bayesgmm.results.outputs import versions
from bayesgmm.results.posterior import Posterior
from bayesgmm.selection.sweep import ClassSweep
from bayesgmm.trees.tree import Tree

_FULLY_CHECKED = 20_000  # rows, above which predictive checks use fewer simulations
#: What each section holds, in order: tables and figures by name.
_SECTIONS = {
    "Number of classes": ["criteria", "criteria_plot", "every_model", "class_sizes"],
    "Classes": ["classes", "pairs", "curves", "trajectories", "paths", "membership"],
    "Risk factors": ["odds_ratios", "odds_plot", "covariate", "class_probabilities"],
    "Tree": ["tree", "splits", "leaves", "candidates"],
    "Covariates": ["importance", "ranking"],
    "Estimates": ["fit_measures", "parameters", "standardized", "priors"],
    "Diagnostics": ["checks", "checks_plot", "traces", "sensitivity", "optima"],
    "Data": ["sample", "observed", "attrition", "dropout"],
    "Checklists": ["grolts", "bayesian"],
}


@dataclass
class Verdict:
    """What a reader must know first."""

    lines: list[str]
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    diagnosed: bool = True


def report(result: Any, path: PathLike, *, paths: bool = True) -> None:
    """Write one self-contained HTML page on a fit, a class sweep, a tree or a screening.

    Parameters
    ----------
    path : str or Path
        An existing file is replaced.
    paths : bool
        Show people's own paths, without their ids.

    Examples
    --------
    >>> report(grow_tree(model, ["sex", "age"], seed=1), "tree.html")  # doctest: +SKIP
    """
    with replacing(path) as scratch, threadpool_limits(1, "blas"):
        scratch.write_text(_page(result, paths), "utf-8")


def _page(result: Any, paths: bool) -> str:
    items: dict[str, Table | Picture] = {**tables(result)}
    fit, verdict = _main_fit(result), _verdict(result)
    sweep = result if isinstance(result, ClassSweep) else None
    checks = _checks(fit, verdict, items) if isinstance(fit, ClassFit) else []
    items |= figures(result, fit, checks, paths)
    if isinstance(fit, ClassFit):
        items["grolts"] = checklists.grolts(fit, sweep, items)
    if isinstance(fit, Posterior):
        items["bayesian"] = checklists.bayesian(fit, items)
    sections = {
        title: [item for name in names for key, item in items.items() if key.rstrip("_0123456789") == name]
        for title, names in _SECTIONS.items()
    }
    source = fit or (next(iter(sweep.fits.values())) if sweep else result)
    template = _templates().get_template("report.html")
    return template.render(
        verdict=verdict,
        sections=sections,
        methods=methods.paragraph(fit, sweep) if fit else "",
        call=methods.call(source.model),
        versions=versions(result),
        seed=source.seed,
    )


def notebook(result: Fit | ClassSweep) -> str:
    """The printed form of a result, as HTML."""
    if isinstance(result, ClassSweep):
        shown = [criteria(result)]
    else:
        shown = [Table(title, frame) for title, frame in result.sections() if len(frame)]
    return _templates().get_template("notebook.html").render(verdict=_verdict(result), tables=shown)


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("bayesgmm.reporting")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def _main_fit(result: Any) -> Fit | None:
    if isinstance(result, ClassSweep):
        return None if result.best_classes is None else result.best
    return result if isinstance(result, Fit) else None


def _verdict(result: Any) -> Verdict:
    if isinstance(result, Fit):
        diagnosis = result.diagnose()
        return Verdict(
            f"{result.model.describe()}\n{result.headline()}".splitlines(),
            diagnosis.problems,
            diagnosis.notes,
        )
    if isinstance(result, ClassSweep):
        failed = [f"The fit with {k} classes failed. {error}" for k, error in result.failures.items()]
        if result.best_classes is None:
            return Verdict(
                [f"Models with {', '.join(map(str, result.fits))} classes"],
                [result.reason],
                failed,
            )
        best = _verdict(result.best)
        return Verdict([best.lines[0], result.reason, *best.lines[1:]], best.problems, [*best.notes, *failed])
    # Trees and screenings print a heading, a table and a conclusion, parted by empty lines.
    heading, *_, conclusion = repr(result).split("\n\n")
    if isinstance(result, Tree):
        return Verdict(heading.splitlines(), notes=result.notes, diagnosed=False)
    return Verdict([*heading.replace("\n  ", " ").splitlines(), conclusion], diagnosed=False)


def _checks(fit: ClassFit, verdict: Verdict, items: dict[str, Any]) -> list[PredictiveChecks]:
    """Each outcome's predictive checks. Their tables join the items, and their failures the verdict."""
    draws = 400 if len(fit.model.panel.frame) <= _FULLY_CHECKED else 100
    found = [fit.checks_of(part, draws, None) for part in fit.model.parts]
    for n, (part, checks) in enumerate(zip(fit.model.parts, found, strict=True)):
        name, failed = part.panel.roles.outcome, ", ".join(checks.table.query("flagged").index)
        note = f"From {draws} simulated data sets. Flagged: a two-sided p below 0.01."
        items[numbered("checks", n)] = Table(f"Predictive checks of {name}", checks.table, note)
        if failed:
            verdict.problems.append(
                f"The fit does not reproduce these features of {name}: {failed}. predictive_checks() says what to try."
            )
    return found
