"""Searches by BIC over each class's polynomial degree and over each class's risk factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesgmm.data.design import Design
from bayesgmm.data.formula import right_side
from bayesgmm.errors import ModelError
from bayesgmm.inference.nested import Nested
from bayesgmm.inference.symmetry import Symmetry
from bayesgmm.models.membership import all_terms
from bayesgmm.models.mixture import GrowthMixture
from bayesgmm.results.estimate import Estimate
from bayesgmm.results.fit import show
from bayesgmm.results.fitting import following
from bayesgmm.results.mixture import MixtureEstimate, MixtureFit
from bayesgmm.selection.compare import bic_probabilities, require_mixture, with_priors_of

MAX_MODELS = 20_000
_MOST_ORDERS = 1100


@dataclass(frozen=True, repr=False)
class ModelSearch:
    """Models ranked by BIC.

    Attributes
    ----------
    table : DataFrame
        A row per model, best first, with each class's choice in the columns ``class1`` and so on.
        ``bic_probability`` is the posterior probability of the model.
    best : Estimate
        The first row's maximum-likelihood fit. ``best.model.fit()`` gives its posterior.
    """

    table: pd.DataFrame
    best: Estimate

    @property
    def marginals(self) -> pd.DataFrame:
        """Choices by classes: the posterior probability of each, summed over the other classes' choices."""
        columns = self.table.filter(regex=r"^class\d").columns
        return pd.DataFrame(
            {name: self.table.groupby(name)["bic_probability"].sum() for name in columns}
        ).fillna(0)

    def __repr__(self) -> str:
        top = show(self.table.head(10).round({"bic_probability": 3}))
        marginals = show(self.marginals.round(3))
        return f"The best of {len(self.table):,} models by BIC\n{top}\n\nPosterior probability by class\n{marginals}"


def _ranked(choices: pd.DataFrame, loglik: ArrayLike, n_params: ArrayLike, people: int) -> pd.DataFrame:
    table = choices.add_prefix("class").assign(loglik=loglik, n_params=n_params)
    table["bic"] = -2 * table["loglik"] + table["n_params"] * np.log(people)
    table["bic_probability"] = bic_probabilities(table["bic"])
    return table.sort_values("bic", kind="stable").set_axis(pd.RangeIndex(1, len(table) + 1, name="rank"))


def _nested(fit: MixtureFit, name: str) -> Nested:
    return Nested(fit.target, fit.flat_points[0], name, fit.target.by_pattern(fit.probabilities))


def _probabilities(fit: MixtureFit, point: np.ndarray) -> np.ndarray:
    return fit.target.pointwise(point[None]).probabilities[0].T[fit.target.pattern]


def search_membership(
    model: GrowthMixture, candidates: Sequence[str], *, seed: int | None = None
) -> ModelSearch:
    """Try every candidate formula for each class but the reference, as Roeder, Lynch and Nagin (1999) did.

    Classes are those of the fit with all the candidates' terms, numbered by rising mean. Every model uses the
    people who have all the covariates.

    Parameters
    ----------
    candidates : list of str
        Membership formulas, such as ``["~ 1", "~ daring", "~ daring * poor_rearing"]``.
    """
    if isinstance(candidates, str) or not len(candidates):
        raise ModelError(
            f"candidates={candidates!r} must be a list of formulas, such as ['~ 1', '~ x', '~ x + z']."
        )
    terms = [right_side(formula, "candidates") for formula in candidates]
    classes = require_mixture(model, 2).classes
    full = model.update(membership=all_terms(terms), priors=None)
    membership = full.structure.membership
    # Candidates that are one formula in two spellings count once.
    options = {membership.design.columns_from(text).tobytes(): text for text in reversed(terms)}
    columns = {text: membership.design.columns_from(text) for text in terms if text in options.values()}
    for text, own in columns.items():
        if len(Design(text, full.panel.filled().people).names) != own.sum():
            raise ModelError(
                f"The candidate '~ {text}' has an interaction of factors without their main effects, which could "
                "mean two things. Give those columns as 0 and 1."
            )
    if len(columns) ** (classes - 1) > MAX_MODELS:
        raise ModelError(
            f"{len(columns)} candidates for {classes - 1} classes make {len(columns) ** (classes - 1):,} models; the "
            f"limit is {MAX_MODELS:,}. Give fewer, or use priors={{'membership': Prior('Horseshoe')}}."
        )
    fit, choices = full.mle(seed), list(product(columns, repeat=classes - 1))
    zeros = ~np.array([[columns[text] for text in choice] for choice in choices])
    points = _nested(fit, "membership").fit(zeros)[0]
    loglik = fit.target.scored(points)
    table = pd.DataFrame(choices, columns=[k + 1 for k in membership.others]).map("~ {}".format)
    ranked = _ranked(table, loglik, fit.n_params - zeros.sum(axis=(1, 2)), fit.n_subjects)
    best = int(np.argmin(-2 * loglik - zeros.sum(axis=(1, 2)) * np.log(fit.n_subjects)))
    chosen = full.update(data=full.rows_used, membership=table.iloc[best].to_dict())
    probabilities = _probabilities(fit, points[best])[full.ids.get_indexer(chosen.ids)]
    return ModelSearch(ranked, following(with_priors_of(model, chosen), probabilities, fit.seed))


def search_orders(model: GrowthMixture, *, seed: int | None = None) -> ModelSearch:
    """Try each class at every polynomial degree in time, from 0 up to the formula's.

    Where that makes more than about 1,000 combinations, the search spreads out from the best so far.
    """
    full = require_mixture(model, 1).update(orders=None, priors=None)
    curve = full.structure.curve
    degrees = curve.design.degrees(full.time)[~curve.shared]
    if not 0 < degrees.max() < np.inf:
        raise ModelError(f"The formula must be a polynomial in {full.time!r}, such as poly({full.time}, 3).")
    fit = full.mle(seed)
    symmetry, models = Symmetry(fit.target.graph, full.classes), dict[tuple[int, ...], _Tried]()
    # Orders that differ only in the numbering of the classes are one model, whose best fit counts.
    for each in sorted(_spread(fit, degrees), key=lambda each: each.bic):
        key = tuple(each.orders[symmetry.sort(each.orders)])
        if key not in models and not full.degenerate(values := fit.target.values(each.point)):
            order = symmetry.sort(full.class_order(values))
            models[key] = each._replace(orders=each.orders[order], point=symmetry.matrix(order) @ each.point)
    orders, points, logliks, n_params, _ = zip(*models.values(), strict=True)
    chosen = full.update(orders=tuple(orders[0].tolist()))
    best = following(with_priors_of(model, chosen), _probabilities(fit, points[0]), fit.seed, search_too=True)
    choices = pd.DataFrame(orders, columns=range(1, full.classes + 1))
    return ModelSearch(_ranked(choices, [best.loglik, *logliks[1:]], n_params, fit.n_subjects), best)


class _Tried(NamedTuple):
    orders: np.ndarray
    point: np.ndarray
    loglik: float
    n_params: int
    bic: float


def _spread(fit: MixtureEstimate, degrees: np.ndarray) -> list[_Tried]:
    """Fit the neighbours of the best orders so far, which differ in one class, until none is left or enough are done."""
    nested, highest, classes = _nested(fit, "coef"), int(degrees.max()), fit.model.classes
    tried, pending = dict[tuple[int, ...], _Tried](), [(highest,) * classes]
    while pending and len(tried) < _MOST_ORDERS:
        zeros = degrees > np.array(pending)[:, :, None]
        points = nested.fit(zeros)[0]
        for orders, point, loglik, zero in zip(
            pending, points, fit.target.scored(points), zeros, strict=True
        ):
            count = fit.n_params - zero.sum()
            tried[orders] = _Tried(
                np.array(orders), point, loglik, count, count * np.log(fit.n_subjects) - 2 * loglik
            )
        ranked = sorted(tried, key=lambda orders: tried[orders].bic)
        near = (
            (*orders[:k], n, *orders[k + 1 :])
            for orders in ranked
            for k in range(classes)
            for n in range(highest + 1)
        )
        pending = list(dict.fromkeys(orders for orders in near if orders not in tried))[:64]
    return list(tried.values())
