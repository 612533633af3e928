"""Tests and checks of what predicts class membership."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bayesgmm.errors import ModelError
from bayesgmm.inference.nested import Nested
from bayesgmm.inference.search import Mode, Search
from bayesgmm.inference.symmetry import Symmetry
from bayesgmm.inference.target import Objective
from bayesgmm.models.mixture import GrowthMixture
from bayesgmm.results.fitting import following
from bayesgmm.results.mixture import MixtureEstimate, MixtureFit
from bayesgmm.selection.compare import mixture_estimate, require_comparable


class LikelihoodRatioTest(NamedTuple):
    """Twice the gain in log-likelihood, its degrees of freedom and its chi-square p-value."""

    statistic: float
    df: int
    p_value: float


def likelihood_ratio_test(first: MixtureFit, second: MixtureFit) -> LikelihoodRatioTest:
    """Test two fits, in either order, that differ only in nested membership terms."""
    require_comparable({"first": first, "second": second})
    small, large = sorted(map(mixture_estimate, (first, second)), key=lambda fit: fit.n_params)
    if small.model.classes != large.model.classes:
        raise ModelError("The chi-square test does not hold for the number of classes. Use bootstrap_test.")
    if large.model.weighted:
        raise ModelError(
            "The chi-square test does not hold with sampling weights. Read the intervals of odds_ratios()."
        )
    _require_complete(small.model, large.model)
    if (nodes := [fit.model.arguments["nodes"] or 0 for fit in (small, large)])[0] != nodes[1]:
        small, large = (
            mixture_estimate(following(fit.model.update(nodes=max(nodes)), fit.probabilities, fit.seed))
            for fit in (small, large)
        )
    for name, value in small.model.arguments.items():
        if (
            name not in ("data", "membership", "reference", "priors", "family", "nodes")
            and value != large.model.arguments[name]
        ):
            raise ModelError(
                f"The fits differ in {name}. This test takes fits that differ only in membership."
            )
    place = small.model.ids.get_indexer(large.model.ids)
    if small.model.family != large.model.family or not _is_nested(small.model, large.model, place):
        raise ModelError(
            "The fits are not nested: one must have all the other's membership terms, and more. Use compare()."
        )
    if large.modes[0].value < small.modes[0].value:
        large = mixture_estimate(following(large.model, small.probabilities[place], large.seed))
    statistic = max(2 * (large.modes[0].value - small.modes[0].value), 0.0)
    df = large.n_params - small.n_params
    return LikelihoodRatioTest(statistic, df, float(chdtrc(df, statistic)))


def _require_complete(*models: GrowthMixture) -> None:
    for gaps in filter(None, (model.panel.gaps for model in models)):
        raise ModelError(
            f"Some people lack {', '.join(gaps)}, and the model of those covariates would enter the test. Fit the "
            "complete cases, with missing='drop', or read the intervals of a fit that has the terms."
        )


def _is_nested(small: GrowthMixture, large: GrowthMixture, place: np.ndarray) -> bool:
    """Whether each class's log odds against the larger model's reference lie within that model's terms."""
    inner, outer = small.structure.membership, large.structure.membership
    x, z = inner.design.matrix(small.panel.people)[place], outer.design.matrix(large.panel.people)
    needed = inner.free | inner.free[outer.reference - 1]
    within = (_in_span(x[:, needed[k]], z[:, outer.free[k]]).all() for k in outer.others)
    return inner.free.sum() < outer.free.sum() and all(within)


def _in_span(columns: np.ndarray, basis: np.ndarray) -> np.ndarray:
    q = np.linalg.qr(basis)[0]
    return np.linalg.norm(columns - q @ (q.T @ columns), axis=0) <= 1e-8 * np.linalg.norm(columns, axis=0)


def _covariates(fit: MixtureFit) -> list[str]:
    names = mixture_estimate(fit).model.structure.membership.design.names[1:]
    if fit.model.classes == 1 or not names:
        raise ModelError(
            "This needs two or more classes and membership covariates, such as membership='~ x'."
        )
    return names


def classify_then_analyse(fit: MixtureFit) -> pd.DataFrame:
    """The fit's odds ratios beside those from treating assigned classes as known.

    The second kind fits the classes without covariates, puts each person in their likeliest class, and regresses
    that on the covariates. It is shown as a warning: its odds ratios lie too near one, and its intervals are too narrow.
    """
    _covariates(fit)
    model = fit.model
    if model.weighted:
        raise ModelError("This comparison takes no sampling weights. Use model.update(weights=None).")
    bare = model.update(data=model.rows_used, membership="~ 1", priors=None).mle(fit.seed)
    assigned = np.eye(model.classes)[bare.probabilities.argmax(axis=1)][bare.model.ids.get_indexer(model.ids)]
    order = Symmetry(bare.target.graph, model.classes).match((fit.probabilities.T @ assigned)[None])[0]
    best = mixture_estimate(fit)
    target, known = best.target, best.target.by_pattern(assigned[:, order])
    point = Search(target, model.degenerate, 0.0, np.random.default_rng(fit.seed)).m_step(known)

    class Known(MixtureEstimate):
        def _objective(self) -> Objective:
            return target.objective((known * target.weights)[None], fixed=True)

    naive = Known(model, target, [Mode(point, np.nan, 1, None)], fit.seed)
    tables = {"joint": fit.odds_ratios(), "classify_then_analyse": naive.odds_ratios()}
    table = pd.concat(tables, names=["method"]).reorder_levels([1, 2, 0])[["estimate", "lower", "upper"]]
    return table.loc[[(*row, name) for row in tables["joint"].index for name in tables]]


def direct_effects(fit: MixtureFit, *, by_class: bool = False) -> pd.DataFrame:
    """Test whether each membership covariate also moves the intercept or the slope within classes.

    An omitted direct effect can add classes and bias odds ratios (Lubke 2010). The intercept is the level at
    the mean time. Each covariate is tried on its own, and each of its two effects is tested given the other.

    Parameters
    ----------
    by_class : bool
        Give each class its own effect, which finds effects that differ in sign.

    Returns
    -------
    DataFrame
        By term and effect: the likelihood-ratio test, the change in BIC, and the ``estimate`` of a shared effect.
        ``flagged`` marks p below 0.05 after Holm's correction. Effects that the model already has are left out.
    """
    names, best = _covariates(fit), mixture_estimate(fit)
    if fit.model.weighted:
        raise ModelError(
            "These tests do not hold with sampling weights. Add the effect with shared=, and read its interval."
        )
    _require_complete(fit.model)
    full, effects = _with_direct_effects(fit.model, names, by_class)
    probabilities = best.probabilities[fit.model.ids.get_indexer(full.ids)]
    quantity = "coef" if by_class else "shared"
    base = following(full, probabilities, fit.seed, search_too=True)
    shape, reported = base.parameters[quantity].shape, base.target.graph.reported[quantity]
    terms = np.broadcast_to(base.target.graph.labels(quantity)[reported.dims[-1]], shape)
    own = np.array([(terms == column) & reported.free for column in effects.values()])
    # Each effect is tested by dropping it from the model with both of its covariate's effects, and no other's.
    others = np.array([own[[name != term for name, _ in effects]].any(axis=0) for term, _ in effects])
    nested = Nested(base.target, base.point, quantity, base.target.by_pattern(probabilities))
    points, loglik = nested.fit(np.concatenate([others, others | own]))
    table = pd.DataFrame(index=pd.MultiIndex.from_tuples(effects, names=["term", "effect"]))
    if not by_class:
        table["estimate"] = base.target.report(points[: len(own)])["shared"][own]
    table["statistic"] = (2 * np.subtract(*np.split(loglik, 2))).clip(0)
    table["df"] = own.reshape(len(own), -1).sum(axis=1)
    table["p_value"] = chdtrc(table["df"], table["statistic"])
    table["bic_change"] = table["df"] * np.log(fit.n_subjects) - table["statistic"]
    table["flagged"] = (table["p_value"].sort_values() * np.arange(len(table), 0, -1)).cummax() < 0.05
    return table


def _with_direct_effects(
    model: GrowthMixture, names: list[str], by_class: bool
) -> tuple[GrowthMixture, dict[tuple[str, str], str]]:
    """The model with a new column for each effect that it lacks, and those columns' names."""
    frame, arguments = model.panel.frame.sort_index(), model.arguments
    time, have = frame[model.time].to_numpy(), model.structure.curve.design.working(frame)
    effects, columns = dict[tuple[str, str], str](), {}
    for name, x in zip(names, model.structure.membership.design.matrix(frame).T[1:], strict=True):
        for effect, column in {
            "intercept": x - x.mean(),
            "slope": (x - x.mean()) * (time - time.mean()),
        }.items():
            if not _in_span(column[:, None], have)[0]:
                effects[name, effect] = label = f"direct_effect_{len(effects)}"
                columns[label], have = column, np.column_stack([have, column])
    if not effects:
        raise ModelError("The model already has every membership covariate's effect on intercept and slope.")
    key, start = ("formula", arguments["formula"]) if by_class else ("shared", arguments["shared"] or "~ 1")
    changes = {key: " + ".join([start, *columns]), "data": model.rows_used.assign(**columns), "priors": None}
    return model.update(**changes), effects
