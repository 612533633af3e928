"""Mixtures of several outcomes: one set of classes for all, or a set for each of two."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesgmm.data.formula import right_side, split_formula
from bayesgmm.data.panel import require_frame
from bayesgmm.errors import ModelError
from bayesgmm.families import Family, as_family
from bayesgmm.models.assembly import Assembly
from bayesgmm.models.base import whole_number
from bayesgmm.models.latent_classes import LatentClasses
from bayesgmm.models.membership import Membership, MembershipFormula, terms_by_class
from bayesgmm.models.mixture import MAX_CLASSES
from bayesgmm.models.outcome import Outcome, Specification
from bayesgmm.models.priors import Prior, Priors

if TYPE_CHECKING:
    from bayesgmm.results.dual import DualEstimate, DualPosterior
    from bayesgmm.results.several import MultiEstimate, MultiPosterior

#: One value for all outcomes, a list with one for each, or a dict by outcome.
type Each[T] = T | Sequence[T] | Mapping[str, T]

MAX_OUTCOMES = 12
MAX_PAIRS = 49
_DEFAULTS = {"family": "normal", "shared": None, "orders": None, "random_cov": "shared", "nodes": None}


class SeveralOutcomes(LatentClasses):
    """Outcomes that are independent given a person's classes."""

    title: ClassVar[str]

    def _assemble(self, classes: Sequence[int], own_classes: Sequence[np.ndarray | None]) -> None:
        """Build the model from `arguments`, with so many classes for each outcome."""
        arguments = self.arguments
        self.priors, reference = (
            Priors(arguments["priors"]),
            whole_number("reference", arguments["reference"], 1, self.classes),
        )
        member_terms, parts = terms_by_class(arguments["membership"], self.classes, reference), []
        for (spec, panel), own in zip(
            self._read(self._specifications(classes), member_terms), own_classes, strict=True
        ):
            parts.append(Outcome(spec, panel, self.priors))
            parts[-1].own_class = own
        membership = Membership(member_terms, self.panel.filled().people, reference, self.priors)
        self.assembly = Assembly(self.panel, parts, membership, self.priors)
        self.priors.refuse_unused()

    def _specifications(self, classes: Sequence[int]) -> list[Specification]:
        formulas = [
            split_formula(formula, self.arguments["subject"]) for formula in self.arguments["formulas"]
        ]
        names = [formula.outcome for formula in formulas]
        prefixes = [re.sub(r"\W", "_", name) + "." for name in names]
        if len(set(prefixes)) < len(names):
            raise ModelError(f"The outcomes {names} need distinct names. Give each outcome one formula.")
        options = [_for_each(name, self.arguments[name], names) for name in _DEFAULTS]
        return [
            Specification(
                formula,
                as_family(family),
                count,
                shared and right_side(shared, "shared"),
                orders,
                cov,
                nodes,
                prefix,
            )
            for formula, count, prefix, family, shared, orders, cov, nodes in zip(
                formulas, classes, prefixes, *options, strict=True
            )
        ]

    def with_nodes(self, nodes: Sequence[int | None]) -> Self:
        return self.update(nodes=list(nodes))

    def describe(self) -> str:
        counts = " by ".join(str(part.classes) for part in self.parts if part.own_class is not None)
        lines = [
            f"  {text}, {part.family!r}"
            for text, part in zip(self.arguments["formulas"], self.parts, strict=True)
        ]
        heading = f"{self.title} with {counts or self.classes} class{'es' * (self.classes > 1)}:"
        return "\n".join([heading, *lines, self._people_line()])


def _for_each(name: str, value: Any, outcomes: list[str]) -> list[Any]:
    """An option's value for each outcome."""
    if isinstance(value, Mapping):
        for unknown in value.keys() - outcomes:
            raise ModelError(f"{name}= names {unknown!r}, which is not among the outcomes {outcomes}.")
        return [value.get(outcome, _DEFAULTS[name]) for outcome in outcomes]
    # One outcome's orders are themselves a list, of numbers.
    if not isinstance(value, list | tuple) or (name == "orders" and all(map(np.isscalar, value))):
        return [value] * len(outcomes)
    if len(value) != len(outcomes):
        raise ModelError(f"{name}={value!r} needs one value for each of {outcomes}, or one for all.")
    return list(value)


def _count(formulas: Sequence[str], most: int) -> int:
    if not isinstance(formulas, list | tuple) or not 2 <= len(formulas) <= most:
        wanted = "two" if most == 2 else f"2 to {most}"
        raise ModelError(
            f"formulas={formulas!r} must list {wanted} formulas, such as ['y ~ age', 'z ~ age']."
        )
    return len(formulas)


class MultiTrajectory(SeveralOutcomes):
    """Several outcomes with one set of classes (Nagin, Jones, Passos and Tremblay 2018).

    A person counts for the outcomes that they have. Classes are numbered by the first outcome's rising mean.
    Parameters and priors are named as in `GrowthMixture`, after the outcome and a dot: ``arrests.coef``.

    Parameters
    ----------
    formulas : list of str
        One formula for each outcome, as in `GrowthMixture`.
    data : DataFrame
        One row per person and visit, with a column for each outcome.
    family, shared, orders, random_cov, nodes
        As in `GrowthMixture`: one value for all outcomes, a list with one for each, or a dict by outcome.
    subject, time, classes, membership, reference, weights, missing, priors
        As in `GrowthMixture`.
    """

    title = "Multi-trajectory model"
    results: ClassVar[dict[str, str]] = {
        "mle": "bayesgmm.results.several:MultiEstimate",
        "fit": "bayesgmm.results.several:MultiPosterior",
    }

    def __init__(
        self,
        formulas: Sequence[str],
        data: pd.DataFrame,
        *,
        subject: str,
        time: str,
        classes: int,
        family: Each[str | Family] = "normal",
        membership: MembershipFormula = "~ 1",
        reference: int = 1,
        shared: Each[str | None] = None,
        orders: Each[Sequence[int] | None] = None,
        random_cov: Each[str] = "shared",
        weights: str | None = None,
        missing: str = "integrate",
        nodes: Each[int | None] = None,
        priors: Mapping[str, Prior] | None = None,
    ) -> None:
        data = require_frame(data).copy(deep=False)
        self.arguments = {name: value for name, value in locals().items() if name != "self"}
        self.classes, count = whole_number("classes", classes, 1, MAX_CLASSES), _count(formulas, MAX_OUTCOMES)
        self._assemble([self.classes] * count, [None] * count)

    if TYPE_CHECKING:

        def mle(self, seed: int | None = None, **options: Any) -> "MultiEstimate": ...

        def fit(self, seed: int | None = None, **options: Any) -> "MultiPosterior": ...


class DualTrajectory(SeveralOutcomes):
    """Two outcomes, each with its own classes, and a probability for every pair (Nagin and Tremblay 2001).

    The outcomes may be seen at the same ages or at different ones. Pairs are numbered (1, 1), (1, 2) and so on,
    and `membership` and `reference` refer to those numbers.

    Parameters
    ----------
    classes : pair of int
        Each outcome's number of classes.
    formulas, data, subject, time, family, membership, reference, shared, orders, random_cov, weights, missing, nodes, priors
        As in `MultiTrajectory`.
    """

    title = "Dual-trajectory model"
    results: ClassVar[dict[str, str]] = {
        "mle": "bayesgmm.results.dual:DualEstimate",
        "fit": "bayesgmm.results.dual:DualPosterior",
    }

    def __init__(
        self,
        formulas: Sequence[str],
        data: pd.DataFrame,
        *,
        subject: str,
        time: str,
        classes: Sequence[int],
        family: Each[str | Family] = "normal",
        membership: MembershipFormula = "~ 1",
        reference: int = 1,
        shared: Each[str | None] = None,
        orders: Each[Sequence[int] | None] = None,
        random_cov: Each[str] = "shared",
        weights: str | None = None,
        missing: str = "integrate",
        nodes: Each[int | None] = None,
        priors: Mapping[str, Prior] | None = None,
    ) -> None:
        data = require_frame(data).copy(deep=False)
        self.arguments = {name: value for name, value in locals().items() if name != "self"}
        if np.shape(classes) != (_count(formulas, 2),):
            raise ModelError(
                f"classes={classes!r} must give each outcome's number of classes, such as (3, 2)."
            )
        self.shape = tuple(whole_number("classes", count, 2, MAX_CLASSES) for count in classes)
        self.classes = self.shape[0] * self.shape[1]
        if self.classes > MAX_PAIRS:
            raise ModelError(f"classes={classes!r} makes {self.classes} pairs; the limit is {MAX_PAIRS}.")
        self._assemble(self.shape, np.divmod(np.arange(self.classes), self.shape[1]))

    def _class_columns(self, classes: np.ndarray) -> dict[str, np.ndarray]:
        own = {f"{part.panel.roles.outcome}_class": part.class_of(classes) + 1 for part in self.parts}
        return super()._class_columns(classes) | own

    if TYPE_CHECKING:

        def mle(self, seed: int | None = None, **options: Any) -> "DualEstimate": ...

        def fit(self, seed: int | None = None, **options: Any) -> "DualPosterior": ...
