"""The tables of each kind of result, with the titles and notes that a reader needs."""

from contextlib import suppress
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd

from bayesgmm.errors import ModelError
from bayesgmm.models.base import Model
from bayesgmm.models.graph import CLASS
from bayesgmm.models.latent_classes import LatentClasses
from bayesgmm.models.outcome import Outcome
from bayesgmm.results.estimate import Estimate
from bayesgmm.results.fit import Fit
from bayesgmm.results.latent_classes import ClassFit
from bayesgmm.results.mixture import MixtureFit
from bayesgmm.results.posterior import Posterior
from bayesgmm.results.sem import SEMEstimate, SEMFit
from bayesgmm.selection.sweep import ClassSweep
from bayesgmm.trees.tree import Tree

_INTERVAL = ["estimate", "lower", "upper"]
_MOST_WAVES = 40
_MOST_PEOPLE = 50_000  # above this, tables that pass over everyone many times are left to their own calls
_CRITERIA = "classes loglik n_params aic bic abic icl waic loo d_loo d_loo_se entropy smallest_share excluded"
_HEADINGS = (
    {
        CLASS: "class",
        "lower": "lower 95%",
        "upper": "upper 95%",
        "loglik": "log L",
        "n_params": "parameters",
        "abic": "adjusted BIC",
        "r_hat": "R-hat",
        "ess_bulk": "bulk ESS",
        "p_value": "p",
        "d_loo": "LOO difference",
        "d_loo_se": "its SE",
        "assigned_share": "assigned share",
        "delta_bic": "BIC change",
    }
    | {
        name: name.replace("_", " ")
        for name in ("smallest_share", "likelihood_ratio", "n_yes", "n_no", "dropped_out")
    }
    | {name: name.upper() for name in ("appa", "occ", "aic", "bic", "icl", "waic", "loo", "se", "sd")}
)


@dataclass(frozen=True)
class Table:
    """A table for a reader."""

    title: str
    frame: pd.DataFrame
    note: str = ""

    @property
    def columns(self) -> list[tuple[str, bool, list[str]]]:
        """Each column's heading, whether it holds numbers, and its cells as text. Row labels come first."""
        items = flat(self.frame).items()
        return [
            (_HEADINGS.get(name, str(name)), values.dtype.kind in "iuf", _cells(values))
            for name, values in items
        ]

    @property
    def rows(self) -> list[tuple[tuple[str, bool], ...]]:
        """Each row's cells, with whether they are numbers."""
        return list(
            zip(*([(cell, numeric) for cell in cells] for _, numeric, cells in self.columns), strict=True)
        )


def flat(frame: pd.DataFrame) -> pd.DataFrame:
    """The table with its row labels as columns, unless they only count the rows, and one line of headings."""
    if frame.columns.nlevels > 1:
        frame = frame.set_axis([" ".join(map(str, parts)) for parts in frame.columns], axis=1)
    if (
        frame.index.names == [None]
        and frame.index.dtype.kind in "iu"
        and frame.index.equals(pd.RangeIndex(len(frame)))
    ):
        return frame
    return frame.reset_index(
        names=["" if name is None else name for name in frame.index.names], allow_duplicates=True
    )


def _cells(values: pd.Series) -> list[str]:
    whole = values.dtype.kind in "iuf" and (
        values.name == "ess_bulk" or bool((values.dropna() % 1 == 0).all())
    )

    def cell(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if not isinstance(value, float):
            return "" if value is None or value is pd.NA else str(value)
        size = abs(value)
        if np.isnan(value):
            return ""
        if size >= 1e7 or (0 < size < 0.01 and not whole):
            return f"{value:.3g}"
        return f"{value:z.{0 if whole else 3 if size < 100 else 2}f}"

    return [cell(value) for value in values.tolist()]


def numbered(name: str, n: int) -> str:
    """The name of a table or figure of which there can be several, such as one for each outcome."""
    return f"{name}_{n + 1}" if n else name


@singledispatch
def tables(result: object) -> dict[str, Table]:
    """A result's tables by name, in the order of the report."""
    # Told by its name, since importing the class would load the learners' libraries for every report.
    if type(result).__name__ == "Screening":
        return _of_screening(result)
    raise ModelError(
        f"A {type(result).__name__} has no report. Fits, class sweeps, trees and screenings have."
    )


@tables.register
def _of_fit(fit: Fit) -> dict[str, Table]:
    found = {"parameters": Table("Parameters", fit.summary(), f"With 95% {fit.interval} intervals.")}
    if isinstance(fit, Estimate):
        note = "The best distinct ends of the search, and how many starts reached each."
        found["optima"] = Table("Optima", fit.optima.head(10), note)
    if isinstance(fit, Posterior):
        priors = fit.model.priors
        rows = [
            (name, repr(prior), priors.meaning(name), name in priors.given) for name, prior in priors.items()
        ]
        frame = pd.DataFrame(rows, columns=["name", "prior", "meaning", "chosen by the author"])
        found["priors"] = Table(
            "Priors", frame, "Those not chosen are bayesgmm's defaults, scaled to the data."
        )
        if fit.n_subjects <= _MOST_PEOPLE:
            found["sensitivity"] = _sensitivity(fit)
    return found | {"sample": _sample(fit.model)}


@tables.register
def _of_sem(fit: SEMFit) -> dict[str, Table]:
    standardized = Table("Standardised solution", fit.parameter_table(standardized=True))
    if not isinstance(fit, SEMEstimate):
        return _of_fit(fit) | {"standardized": standardized}
    measures = Table("Fit measures", fit.fit_measures().rename_axis("measure").to_frame("value"))
    return {"fit_measures": measures} | _of_fit(fit) | {"standardized": standardized}


@tables.register
def _of_mixture(fit: ClassFit) -> dict[str, Table]:
    model, intervals = fit.model, f"With 95% {fit.interval} intervals."
    classes = fit.table("share")[_INTERVAL].rename(columns={"estimate": "share"}).reindex(fit.shares.index)
    classes = classes.fillna({"share": 1.0}).join(
        fit.classification()[["assigned", "assigned_share", "appa", "occ"]]
    )
    note = (
        f"{intervals} APPA is the average probability of the assigned class, and OCC the odds of correct "
        "classification; 0.7 and 5 are the customary minima."
    )
    paired = model.parts[0].own_class is not None
    note = note + f" Entropy is {fit.entropy:.3f}." * (model.classes > 1)
    found = {"classes": Table("Pairs of classes" if paired else "Classes", classes, note)}
    if paired:
        found |= {numbered("pairs", n): Table(*each) for n, each in enumerate(fit.class_sections())}
    if len(ratios := fit.odds_ratios()):
        note = f"{intervals} Sparse: almost nobody in one of the two classes has, or lacks, the factor."
        found["odds_ratios"] = Table(
            f"Odds ratios against class {model.assembly.membership.reference}", ratios, note
        )
        profiles = fit.class_probabilities().drop(columns=["sd", "se"], errors="ignore")
        found["class_probabilities"] = Table("Class probabilities by covariate profile", profiles, intervals)
    if (
        isinstance(fit, MixtureFit)
        and np.ptp(np.bincount(model.panel.person))
        and len(model.ids) <= _MOST_PEOPLE
    ):
        note = "People count by their class probabilities. Those who dropped out were seen neither then nor later."
        found["attrition"] = Table("Attrition by class", fit.attrition(), note)
    return found | _of_parts(fit) | _of_fit(fit)


def _of_parts(fit: ClassFit) -> dict[str, Table]:
    """Each outcome's expected and observed values, and the chances of dropping out."""
    found, note = {}, f"With 95% {fit.interval} intervals."
    for n, part in enumerate(fit.model.assembly.parts):
        curves = fit.table(f"{part.prefix}trajectory")[_INTERVAL].rename_axis([CLASS, fit.model.time])
        if part.scored:
            found[numbered("trajectories", n)] = Table(
                f"Expected {part.panel.roles.outcome}{part.conditions()}", curves, note
            )
            found[numbered("observed", n)] = _observed(part)
        else:
            found["dropout"] = Table(f"Chance of dropping out{part.conditions()}", curves, note)
    return found


def criteria(sweep: ClassSweep) -> Table:
    """The criteria of each fit in a sweep."""
    frame = sweep.table[[name for name in _CRITERIA.split() if name in sweep.table]].set_index("classes")
    return Table(
        "Models compared",
        frame,
        "Lower criteria are better. BIC counts people. Excluded fits cannot be recommended.",
    )


@tables.register
def _of_sweep(sweep: ClassSweep) -> dict[str, Table]:
    sizes = pd.concat(
        {k: fit.classification()[["share", "assigned", "appa"]] for k, fit in sweep.fits.items()},
        names=["classes"],
    )
    found = {
        "criteria": criteria(sweep),
        "class_sizes": Table("Class sizes in every model", sizes),
    }
    with suppress(ModelError):
        return found | tables(sweep.best)
    return found | {"sample": _sample(next(iter(sweep.fits.values())).model)}


@tables.register
def _of_tree(tree: Tree) -> dict[str, Table]:
    leaves = tree.leaves[[name for name in ("n", "n_fitted", "rule", "stopped") if name in tree.leaves]]
    note = "With 95% Wald intervals" + ("." if tree.honest else ", which ignore the search for the splits.")
    return {
        "splits": Table("Splits", tree.splits.drop(columns="cut"), "The p-values allow for the search."),
        "leaves": Table("Leaves", leaves),
        "parameters": Table("Parameters by leaf", tree.summary(), note),
        "candidates": Table("Evidence for each predictor", tree.candidates),
        "sample": _sample(tree.model),
    }


def _of_screening(screening: Any) -> dict[str, Table]:
    note = (
        f"Held-out importance, in standard deviations above noise. Selection needs {screening.threshold:.1f}."
    )
    return {"ranking": Table("Ranking", screening.ranking, note), "sample": _sample(screening.model)}


def _sensitivity(fit: Posterior) -> Table:
    frame = fit.prior_sensitivity()[["prior", "likelihood"]]
    note = "How far each parameter moves when either is power-scaled. Above 0.05, the prior matters."
    return Table("Sensitivity to the priors", frame.sort_values("prior", ascending=False), note)


def _sample(model: Model) -> Table:
    rows = {"People used": len(model.ids)}
    if isinstance(model, LatentClasses):
        rows["Observations used"] = sum(len(part.panel.frame) for part in model.parts)
        rows |= {f"Kept without {name}": model.panel.people[name].isna().sum() for name in model.panel.gaps}
    rows |= {f"Left out: {reason}": count for reason, count in model.left_out.items()} or {"Left out": 0}
    return Table("Sample and exclusions", pd.Series(rows).to_frame("number"))


def _observed(part: Outcome) -> Table:
    """Times and outcomes by wave; or, where people have their own times, by the number of the visit."""
    panel = part.panel
    visits = pd.DataFrame({"time": panel.times, "y": panel.y, "zero": panel.y == 0})
    columns = {"people": ("y", "size")}
    if visits["time"].nunique() <= _MOST_WAVES:
        wave = visits["time"].rename(panel.roles.time)
    else:
        number = np.arange(len(visits)) - panel.starts[panel.person]
        width = -(-(number.max() + 1) // _MOST_WAVES)
        wave = pd.Series(number // width * width + 1, name="visit" if width == 1 else "from visit")
        columns = {
            "visits": ("y", "size"),
            "mean time": ("time", "mean"),
            "variance of time": ("time", "var"),
        }
    columns |= {"mean": ("y", "mean"), "sd": ("y", "std"), "median": ("y", "median")}
    columns |= {"share of zeros": ("zero", "mean")} if part.family.measure != "density" else {}
    return Table(f"Observed {panel.roles.outcome}", visits.groupby(wave).agg(**columns), "Unweighted.")
