"""One model fitted to several imputed data sets, with the classes aligned before anything is pooled."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesgmm.data.design import Design
from bayesgmm.data.formula import require_columns
from bayesgmm.errors import DataError, ModelError
from bayesgmm.followup.distal import KINDS, Analysis, Distal, LateCovariates
from bayesgmm.followup.matching import DISSOLVED, by_outcome, matchable, overlap
from bayesgmm.followup.rubin import pool_ratios, pool_tables, pool_tests
from bayesgmm.inference.symmetry import Symmetry
from bayesgmm.inference.tasks import Executor, run_each
from bayesgmm.models.graph import CLASS
from bayesgmm.models.latent_classes import LatentClasses
from bayesgmm.results.classification import membership_table
from bayesgmm.results.estimate import Estimate
from bayesgmm.results.fit import Diagnosis, show
from bayesgmm.results.fitting import chosen_seed, fitter
from bayesgmm.results.followup import FollowUp
from bayesgmm.results.latent_classes import ClassFit


class Pooled:
    """Fits to imputed data sets, pooled by Rubin's rules.

    Its tables add ``missing_information``, the share of an estimate's variance that imputation causes.

    Attributes
    ----------
    fits : list
        The fits, renumbered to have the same classes.
    alignment : DataFrame
        By imputation and class: the number that the class ``was`` given in its own fit, and its ``overlap``
        (Jaccard's index) with that class in the other imputations.
    """

    def __init__(self, fits: Sequence[ClassFit]) -> None:
        self.model = model = fits[0].model
        symmetry = Symmetry(fits[0].target.graph, model.classes)
        found = np.array([fit.probabilities[fit.model.ids.get_indexer(model.ids)] for fit in fits])
        pivot = found[0]
        for _ in range(2):
            orders = symmetry.match(np.array([overlap(pivot, each, model.weights) for each in found]))
            pivot = np.take_along_axis(found, orders[:, None], axis=2).mean(axis=0)
        keys = [fit.model.class_order(fit.parameters)[order] for fit, order in zip(fits, orders, strict=True)]
        orders = orders[:, symmetry.sort(np.mean(keys, axis=0))]
        found = np.take_along_axis(found, orders[:, None], axis=2)
        self.fits = [fit.renumbered(order) for fit, order in zip(fits, orders, strict=True)]
        self.probabilities = found.mean(axis=0)
        others = (found.sum(axis=0) - found) / (len(fits) - 1)
        agreement = [
            overlap(own, rest, model.weights).diagonal() for own, rest in zip(found, others, strict=True)
        ]
        index = pd.MultiIndex.from_product(
            [range(1, len(fits) + 1), fits[0].shares.index], names=["imputation", CLASS]
        )
        self.alignment = pd.DataFrame({"was": orders.ravel() + 1, "overlap": np.ravel(agreement)}, index)

    @property
    def shares(self) -> pd.Series:
        """Each class's share of the population."""
        return self.table("share")["estimate"].rename("share")

    def table(self, name: str) -> pd.DataFrame:
        """One reported quantity, such as ``"share"`` or ``"coef"``."""
        tables = [fit.table(name) for fit in self.fits]
        return pool_tables(tables, self.fits[0].target.graph.reported[name].support)

    def summary(self) -> pd.DataFrame:
        """Every parameter in the user's units, with its 95% interval."""
        labels = self.fits[0].summary().index
        return pd.concat(map(self.table, labels.str.split("[").str[0].unique())).set_axis(labels)

    def membership(self) -> pd.DataFrame:
        """Each person's class probabilities, averaged over the imputations."""
        return self.model.by_id(membership_table(self.probabilities))

    def odds_ratios(self, reference: int | None = None) -> pd.DataFrame:
        """As for one fit."""
        return pool_ratios([fit.odds_ratios(reference) for fit in self.fits])

    def trajectories(
        self, times: Sequence[float] | None = None, at: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        """As for one fit. Covariates are held at their typical values in the first imputation."""
        at, found = dict(at or {}), []
        for unknown in at.keys() - {name for part in self.model.parts for name in part.held}:
            raise ModelError(f"at= names {unknown!r}, on which the curves do not depend. Leave it out.")
        for n, part in enumerate(self.model.parts):
            grid = part.times if times is None else times
            held = {k: at.get(k, v) for k, v in part.held.items()}
            tables = [fit.curves_of(fit.model.parts[n], grid, held) for fit in self.fits]
            pooled = pool_tables(tables, part.family.support)
            found.append(tables[0][[CLASS, self.model.time]].join(pooled).assign(**held))
        return by_outcome(self.model, found)

    def distal(self, outcome: str, data: pd.DataFrame | None = None, **options: Any) -> Distal:
        """As for one fit. Each fit takes the columns from its own imputation, unless `data` is given."""
        results = [FollowUp.distal(fit, outcome, data, **options) for fit in self.fits]
        if len(kinds := {result.kind for result in results}) > 1:
            raise DataError(
                f"Column {outcome!r} is {' or '.join(sorted(kinds))} in different imputations. Give kind=."
            )
        _require_same_terms([result.coefficients for result in results], options.get("adjust"))
        return replace(
            _pooled_tests(results),
            means=pool_tables([result.means for result in results], KINDS[results[0].kind][1]),
            differences=pool_tables([result.differences for result in results]),
            ratios=pool_ratios([result.ratios for result in results]),
            coefficients=pool_tables([result.coefficients for result in results]),
        )

    def late_covariates(
        self, formula: str, data: pd.DataFrame | None = None, **options: Any
    ) -> LateCovariates:
        """As for one fit. Each fit takes the columns from its own imputation, unless `data` is given."""
        results = [FollowUp.late_covariates(fit, formula, data, **options) for fit in self.fits]
        _require_same_terms([result.odds_ratios for result in results], formula)
        return replace(
            _pooled_tests(results), odds_ratios=pool_ratios([each.odds_ratios for each in results])
        )

    def diagnose(self) -> Diagnosis:
        """Each fit's problems, and the classes that some imputation does not find."""
        diagnosis, where = Diagnosis(), dict[str, list[int]]()
        for k, lost in self.alignment.query(f"overlap < {DISSOLVED}").reset_index().groupby(CLASS):
            diagnosis.problems.append(
                f"Class {k} holds other people in imputation {', '.join(map(str, lost['imputation']))} than in the "
                f"rest (overlap {lost['overlap'].min():.2f}), so its pooled estimates mix different things. Fit "
                "fewer classes, or impute with a model that uses the outcomes."
            )
        for number, fit in enumerate(self.fits, 1):
            for problem in fit.diagnose().problems:
                where.setdefault(problem, []).append(number)
        diagnosis.problems += [f"Imputation {', '.join(map(str, n))}: {text}" for text, n in where.items()]
        return diagnosis

    def __repr__(self) -> str:
        renumbered = (
            (self.alignment["was"] != self.alignment.index.get_level_values(CLASS))
            .groupby("imputation")
            .any()
        )
        how = "maximum likelihood" if isinstance(self.fits[0], Estimate) else "posteriors"
        least = self.alignment["overlap"].groupby(CLASS).min().rename("least_overlap")
        tables = {
            "Shares, with 95% intervals by Rubin's rules": self.table("share").join(least),
            f"Odds ratios against class {self.model.assembly.membership.reference}": self.odds_ratios(),
            "Other parameters": self.summary().filter(regex=r"^(?!(share|membership)\[)", axis=0),
        }
        head = f"Pooled over {len(self.fits)} imputations ({how}); aligning the classes renumbered {renumbered.sum()}"
        parts = [f"{title}\n{show(table)}" for title, table in tables.items() if len(table)]
        return "\n\n".join([f"{self.model.describe()}\n{head}", *parts, repr(self.diagnose())])


def _require_same_terms(tables: Sequence[pd.DataFrame], formula: str | None) -> None:
    if any(not table.index.equals(tables[0].index) for table in tables):
        raise DataError(
            f"The factors of {formula!r} have other levels in some imputations. Merge rare levels."
        )


def _pooled_tests[A: Analysis](results: Sequence[A]) -> A:
    title = f"{results[0].title}, pooled over {len(results)} imputations"
    return replace(
        results[0], title=title, contrasts={}, tests=pool_tests([each.contrasts for each in results])
    )


def pool(fits: Iterable[ClassFit]) -> Pooled:
    """Align the classes of one model's fits to several imputed data sets, and pool them by Rubin's rules.

    Examples
    --------
    >>> print(pool([model.update(data=table).mle(seed=1) for table in imputed]))  # doctest: +SKIP
    """
    fits = list(
        fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Iterable) else [fits]
    )
    for fit in fits:
        if not isinstance(fit, ClassFit):
            raise ModelError(
                f"pool takes fits of a GrowthMixture, not a {type(fit).__name__}. fit_imputed takes tables."
            )
        if type(fit) is not type(fits[0]):
            raise ModelError(
                "Some fits are by maximum likelihood and some are posteriors. Fit all in one way."
            )
    _require_alike([matchable(fit.model, 1) for fit in fits])
    return Pooled(fits)


def fit_imputed(
    model: LatentClasses,
    imputations: Iterable[pd.DataFrame] | pd.DataFrame,
    *,
    by: str | None = None,
    method: str = "ml",
    seed: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Pooled:
    """Fit a model to each imputed data set, align the classes and pool.

    Parameters
    ----------
    model : GrowthMixture or MultiTrajectory
        The model, built on any of the data sets.
    imputations : list of DataFrame, or DataFrame
        The completed data sets in long form, or one table that stacks them.
    by : str, optional
        The column that numbers stacked data sets. Number 0 is the incomplete original, as mice, SPSS and
        Stata write it, and is left out.
    method : {"ml", "nuts", "laplace"}
        How each is fitted.
    executor : optional
        A Dask ``Client`` or other executor. By default the fits share the local cores.
    """
    fit, seed = fitter(method), chosen_seed(seed)
    if isinstance(imputations, pd.DataFrame):
        if by is None:
            raise DataError(
                "One table was given. Name the column that numbers its imputations, as by='.imp'."
            )
        require_columns([by], imputations.columns, "by=")
        imputations = [table for number, table in imputations.groupby(by) if number not in (0, "0")]
    models = [matchable(model, 1).update(data=table) for table in imputations]
    _require_alike(models)
    return Pooled(run_each(partial(fit, seed=seed), models, "Imputations", progress, executor))


def _require_alike(models: Sequence[LatentClasses]) -> None:
    """Refuse models that are not one model of the same people, with terms that mean the same."""
    if len(models) < 2:
        raise ModelError(f"Pooling needs two or more imputations, not {len(models)}.")
    first = models[0]
    for number, model in enumerate(models[1:], 2):
        for name, value in first.arguments.items():
            if name not in ("data", "priors", "nodes") and value != model.arguments[name]:
                raise ModelError(
                    f"Fits 1 and {number} differ in {name}. Build each with model.update(data=...)."
                )
        if len(model.ids) != len(first.ids) or not model.ids.isin(first.ids).all():
            raise DataError(
                f"Imputations 1 and {number} use different people ({len(first.ids):,} and {len(model.ids):,}, with "
                f"{model.ids.isin(first.ids).sum():,} in common). Give every imputation the same ids."
            )
        if [part.family for part in model.parts] != [part.family for part in first.parts]:
            raise ModelError(
                f"The outcome has other ends or levels in imputation {number} than in the first. State them in the "
                "family, as in CensoredNormal(0, 10)."
            )
        for own, other in zip(_designs(first), _designs(model), strict=True):
            rows = pd.concat([first.panel.frame, model.panel.frame]).dropna(subset=own.variables)
            with suppress(DataError):
                if own.names == other.names and np.allclose(own.matrix(rows), other.matrix(rows)):
                    continue
            raise ModelError(
                f"The terms '{own.terms}' mean different things in imputations 1 and {number}: a factor has other "
                "levels, or a centre, scale or knot comes from the data. Merge rare levels; write in fixed numbers."
            )


def _designs(model: LatentClasses) -> list[Design]:
    return [model.assembly.membership.design, *(design for part in model.parts for design in part.formulas)]
