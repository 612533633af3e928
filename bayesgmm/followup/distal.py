"""Distal outcomes and late covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from textwrap import fill

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bayesgmm.data.codes import as_numbers
from bayesgmm.data.design import INTERCEPT, Design
from bayesgmm.data.formula import columns_of, right_side
from bayesgmm.data.panel import left_out_text
from bayesgmm.errors import DataError, ModelError
from bayesgmm.families.base import Support
from bayesgmm.followup.first_step import FirstStep
from bayesgmm.followup.people import complete, person_values, source_table
from bayesgmm.followup.second_step import METHODS, Logit, Regression, SecondStep
from bayesgmm.followup.wald import LINKS, Contrast, Solution, bounds, wald_tests
from bayesgmm.models.base import whole_number
from bayesgmm.models.graph import CLASS
from bayesgmm.models.latent_classes import LatentClasses
from bayesgmm.results.fit import show
from bayesgmm.results.latent_classes import ClassFit

#: Each kind of outcome's link, the range of its mean, and the name of a ratio between classes.
KINDS: dict[str, tuple[str, Support, str]] = {
    "continuous": ("identity", "real", ""),
    "binary": ("logit", "unit", "Odds ratios"),
    "count": ("log", "positive", "Rate ratios"),
}
_NAMES = {"two_step": "two-step estimates", "bch": "BCH estimates"}


@dataclass(frozen=True, repr=False)
class Analysis:
    """What distal outcomes and late covariates share.

    Attributes
    ----------
    method : str
        ``"two_step"`` or ``"bch"``.
    n_subjects, left_out
        The number of people used, and counts of the others by reason.
    tests : DataFrame
        By term, the Wald test that the classes do not differ.
    """

    title: str
    method: str
    n_subjects: int
    left_out: Mapping[str, int]
    contrasts: Mapping[str, Contrast]
    tests: pd.DataFrame

    def _text(self, tables: Mapping[str, pd.DataFrame], notes: Sequence[str]) -> str:
        head = f"{self.title}: {_NAMES[self.method]} from {self.n_subjects:,} people"
        if self.left_out:
            head += ". Left out: " + left_out_text(self.left_out)
        head += "\nThe 95% Wald intervals carry the uncertainty of the classes and of their parameters."
        shown = {**tables, "Test that the classes do not differ": self.tests}
        if any(table["lower"].isna().any() for table in tables.values() if len(table)):
            notes = [*notes, "What has no interval lies on a boundary: a class has none of some value."]
        parts = [f"{title}\n{show(table)}" for title, table in shown.items() if len(table)]
        return "\n\n".join([head, *parts, *(fill(f"Note: {note}", 110) for note in notes)])


@dataclass(frozen=True, repr=False)
class Distal(Analysis):
    """How the classes differ in an outcome that played no part in forming them.

    Attributes
    ----------
    kind : str
        ``"continuous"``, ``"binary"`` or ``"count"``.
    means : DataFrame
        Each class's mean or probability. With ``adjust=``, as if each class had everyone's covariates.
    differences, ratios : DataFrame
        For each pair of classes, the difference of means; and the odds or rate ratio, unless continuous.
    coefficients : DataFrame
        The slopes of the terms in ``adjust=``, on the scale of the mean, log odds or log rate.
    """

    kind: str
    means: pd.DataFrame
    differences: pd.DataFrame
    ratios: pd.DataFrame
    coefficients: pd.DataFrame

    @property
    def p_value(self) -> float:
        """Of the test that all classes have one mean."""
        return float(self.tests["p_value"].iloc[0])

    def __repr__(self) -> str:
        _, support, ratio = KINDS[self.kind]
        outside = not self.means["estimate"].between(*bounds(support)).all()
        tables = {
            "Probabilities" if self.kind == "binary" else "Means": self.means,
            "Differences": self.differences,
            ratio: self.ratios,
            "Slopes of the covariates": self.coefficients,
        }
        note = "BCH can give a mean outside the possible range, as here. method='two_step' cannot."
        return self._text(tables, [note] * outside)


@dataclass(frozen=True, repr=False)
class LateCovariates(Analysis):
    """How covariates that played no part in forming the classes predict them.

    Attributes
    ----------
    odds_ratios : DataFrame
        Odds of each class against `reference`, per unit of each term.
    """

    reference: int
    odds_ratios: pd.DataFrame

    def __repr__(self) -> str:
        return self._text({f"Odds ratios against class {self.reference}": self.odds_ratios}, [])


def distal(
    fit: ClassFit,
    outcome: str,
    data: pd.DataFrame | None,
    kind: str | None,
    method: str | None,
    adjust: str | None,
) -> Distal:
    """See `FollowUp.distal`."""
    model, table = _several(fit), source_table(fit.model, data)
    terms = "1" if adjust is None else right_side(adjust, "adjust")
    covariates = columns_of(terms, table.columns)
    if not isinstance(outcome, str) or outcome in (*covariates, model.subject):
        raise ModelError(f"outcome={outcome!r} must name one column that is neither the id nor in adjust=.")
    values = person_values(model, table, [outcome, *covariates])
    _, kind, _ = _coded(values.loc[complete(values)[0], outcome], kind)
    method, class_terms = _method(method or ("two_step" if kind == "binary" else "bch")), terms
    if method == "two_step":
        class_terms, values = _with_kept(model, terms, values)
    used, left_out = complete(values)
    (z, _, label), design = _coded(values.loc[used, outcome], kind), _design(terms, values[used])
    # BCH means are kept linear where they can be: their negative weights may leave a link no solution.
    link = "identity" if method == "bch" and not covariates else KINDS[kind][0]
    centre, unit = (z.mean(), z.std()) if kind == "continuous" else (0.0, 1.0)
    x, spread = design.working(values[used])[:, 1:], method == "two_step" and kind != "binary"
    regression = Regression((z - centre) / unit, x, model.classes, link, spread)
    logit = Logit(_design(class_terms, values[used]).working(values[used]), model.classes)
    step = SecondStep(
        FirstStep(fit, used), method, [logit, regression] if method == "two_step" else [regression]
    )
    solution = step.solve(repr(outcome))
    if regression.collapsed(step.last(solution.point)):
        raise ModelError(f"A class's variance of {outcome!r} collapses on one value. Use method='bch'.")
    contrast, tables = _class_means(solution, step, regression, kind, centre / unit, unit)
    slopes = _in_user_units(solution, step, regression, design, unit)
    title = f"{label} by class ({kind}){f', adjusted for {terms}' if covariates else ''}"
    contrasts = {outcome: contrast}
    return Distal(title, method, len(z), left_out, contrasts, wald_tests(contrasts), kind, *tables, slopes)


def _class_means(
    solution: Solution, step: SecondStep, regression: Regression, kind: str, shift: float, unit: float
) -> tuple[Contrast, tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]]:
    """The hypothesis of equal means, and the tables of means, differences and ratios."""
    support, classes = KINDS[kind][1], step.first.fit.shares.index
    against, own = np.array(list(combinations(range(len(classes)), 2))).T
    pairs = pd.MultiIndex.from_arrays([own + 1, against + 1], names=[CLASS, "against"])

    def means(u: np.ndarray) -> np.ndarray:
        return shift + np.average(regression.mean(regression.predictor(step.last(u))), 0, step.first.weights)

    def log_ratios(u: np.ndarray) -> np.ndarray:
        levels = LINKS[support][0](means(u)) if regression.link == "identity" else step.last(u)
        return levels[own] - levels[against]

    table = solution.describe(means, support, unit).set_axis(classes)
    differences = solution.describe(lambda u: means(u)[own] - means(u)[against], unit=unit).set_axis(pairs)
    differences["p_value"] = chdtrc(1, (differences["estimate"] / differences["se"]) ** 2)
    ratios = pd.DataFrame(columns=["estimate", "lower", "upper"])
    if kind != "continuous":
        with np.errstate(all="ignore"):
            ratios = np.exp(solution.describe(log_ratios)[ratios.columns]).set_axis(pairs)
    equal = solution.contrast(lambda u: means(u)[1:] - means(u)[0])
    return Contrast(equal.estimate * unit, equal.covariance * unit**2), (table, differences, ratios)


def _in_user_units(
    solution: Solution, step: SecondStep, regression: Regression, design: Design, unit: float
) -> pd.DataFrame:
    rows, sizes = _user_rows(design)
    table = solution.describe(lambda u: rows @ regression.split(step.last(u))[1], unit=unit * sizes)
    return table.set_axis(pd.Index(design.names[1:], name="term"))


def _user_rows(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """From working slopes to the user's, as rows of length one and their true lengths."""
    rows = design.to_working[1:, 1:]
    sizes = np.linalg.norm(rows, axis=1)
    return rows / sizes[:, None], sizes


def late_covariates(
    fit: ClassFit, formula: str, data: pd.DataFrame | None, method: str, reference: int | None
) -> LateCovariates:
    """See `FollowUp.late_covariates`."""
    model, table = _several(fit), source_table(fit.model, data)
    base = whole_number("reference", reference or model.assembly.membership.reference, 1, model.classes) - 1
    terms = right_side(formula, "formula")
    if not (names := columns_of(terms, table.columns)):
        raise ModelError(f"The formula {formula!r} has no covariate. Name some, such as '~ x1 + x2'.")
    terms, values = _with_kept(model, terms, person_values(model, table, names))
    used, left_out = complete(values)
    design = _design(terms, values[used])
    logit = Logit(design.working(values[used]), model.classes)
    step = SecondStep(FirstStep(fit, used), _method(method), [logit])
    solution, (rows, sizes) = step.solve(f"'{terms}'"), _user_rows(design)
    others = np.delete(np.arange(model.classes), base)

    def log_odds(u: np.ndarray) -> np.ndarray:
        slopes = logit.coefficients(step.last(u))[:, 1:] @ rows.T
        return slopes[others] - slopes[base]

    index = pd.MultiIndex.from_product([others + 1, design.names[1:]], names=[CLASS, "term"])
    size = np.tile(sizes, len(others))
    with np.errstate(over="ignore"):
        odds = np.exp(solution.describe(log_odds, unit=size)[["estimate", "lower", "upper"]]).set_axis(index)
    estimate, covariance = solution.contrast(log_odds)
    term = index.get_level_values("term").str.replace(r"\[.*?\]", "", regex=True)
    contrasts = {
        name: Contrast((estimate * size)[own], (covariance * np.outer(size, size))[np.ix_(own, own)])
        for name in term.unique()
        for own in [term == name]
    }
    title = f"Class membership ~ {design.terms}"
    return LateCovariates(
        title, method, int(used.sum()), left_out, contrasts, wald_tests(contrasts), base + 1, odds
    )


def _several(fit: ClassFit) -> LatentClasses:
    if fit.model.classes == 1:
        raise ModelError("A model with one class has no classes to compare. Fit two or more.")
    return fit.model


def _method(method: str) -> str:
    if method not in METHODS:
        raise ModelError(f"method={method!r} is unknown. Use one of {METHODS}.")
    return method


def _design(terms: str, frame: pd.DataFrame) -> Design:
    design = Design(terms, frame)
    if design.names[0] != INTERCEPT:
        raise ModelError(f"The formula '{terms}' needs its intercept: remove 0 or -1.")
    return design


def _with_kept(model: LatentClasses, terms: str, values: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """The terms that predict class, and their data.

    A covariate that the fit has in both its curves and its membership must stay in: the densities that are held
    fixed are conditional on it.
    """
    own, named = model.assembly.membership.design, columns_of(terms, values.columns)
    for name in own.variables:
        if name not in named and any(name in part.covariates for part in model.assembly.parts):
            values = values.assign(**{name: model.panel.people[name].reset_index(drop=True)})
            quoted = name if name.isidentifier() else f"`{name}`"
            terms += f" + C({quoted})" if name in own.levels else f" + {quoted}"
    return terms, values


def _coded(values: pd.Series, kind: str | None) -> tuple[np.ndarray, str, str]:
    """The outcome as numbers, its kind, and its name for the title."""
    name, levels = values.name, pd.Categorical(values).remove_unused_categories().categories.tolist()
    if kind not in (None, *KINDS):
        raise ModelError(f"kind={kind!r} is unknown. Use one of {list(KINDS)}.")
    if len(levels) == 1:
        raise DataError(f"Column {name!r} is {levels[0]!r} for everyone. Choose an outcome that varies.")
    if len(levels) == 2 and kind in (None, "binary"):
        shown = f"{levels[1]:g}" if isinstance(levels[1], float) else levels[1]
        return (values == levels[1]).to_numpy(float), "binary", f"{name} = {shown}"
    values = as_numbers(values) if kind else values
    if kind == "binary" or not pd.api.types.is_numeric_dtype(values):
        raise DataError(
            f"Column {name!r} has {len(levels)} values, such as {levels[:3]}, and is not a number or a yes/no. "
            f"Recode it, or compare categories with late_covariates('~ C({name})')."
        )
    z = values.to_numpy(float)
    whole = (z >= 0) & (z % 1 == 0)
    if kind == "count" and not whole.all():
        raise DataError(
            f"Column {name!r} has the value {z[~whole][0]:g}, which is no count. Use kind='continuous'."
        )
    return z, kind or ("count" if whole.all() and z.min() == 0 else "continuous"), str(name)
