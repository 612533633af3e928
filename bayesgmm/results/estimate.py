"""A maximum-likelihood fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from bayesgmm.families.base import Support
from bayesgmm.inference.search import Mode
from bayesgmm.inference.symmetry import Symmetry
from bayesgmm.inference.target import Objective, Target, jacobian
from bayesgmm.inference.weighting import sandwich
from bayesgmm.models.base import Model
from bayesgmm.results.fit import Diagnosis, Fit, Quantity

# A direction is flat where a step of one, a large one in the working coordinates, costs less than this.
FLAT = 1e-3
LINKS: dict[Support, tuple[Callable[..., np.ndarray], Callable[..., np.ndarray]]] = {
    "real": (np.asarray, np.asarray),
    "positive": (np.log, np.exp),
    "unit": (logit, expit),
    "correlation": (np.arctanh, np.tanh),
}


class Estimate(Fit):
    """A maximum-likelihood fit.

    Attributes
    ----------
    loglik : float
        The maximised log-likelihood, with all constants.
    n_params : int
        The number of free parameters.
    point : ndarray
        The estimate in the working coordinates of `target`.
    """

    def __init__(self, model: Model, target: Target, modes: Sequence[Mode], seed: int) -> None:
        self.model, self.target, self.modes, self.seed = model, target, list(modes), seed
        self.interval = "Wald (sandwich)" if model.weighted else "Wald"
        graph, self.point = target.graph, modes[0].point
        self.loglik = modes[0].value if graph.scored is None else float(target.scored(self.point[None])[0])
        self.n_params = target.size - sum(graph.free[name].size for name in graph.unscored)

    @property
    def aic(self) -> float:
        """-2 log L + 2p."""
        return -2 * self.loglik + 2 * self.n_params

    @property
    def bic(self) -> float:
        """-2 log L + p log(people)."""
        return -2 * self.loglik + self.n_params * float(np.log(self.n_subjects))

    @property
    def optima(self) -> pd.DataFrame:
        """The distinct optima found, best first, and how many starts ended at each."""
        rows = [(mode.value, mode.starts, mode.flaw is not None) for mode in self.modes]
        return pd.DataFrame(rows, columns=["loglik", "starts", "degenerate"])

    @cached_property
    def parameters(self) -> dict[str, np.ndarray]:
        return self.target.values(self.point)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.target.pointwise(self.point[None]).probabilities[0].T[self.target.pattern]

    def _objective(self) -> Objective:
        """What the estimate maximises."""
        return self.target.objective()

    @cached_property
    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """A square root of the covariance, and the directions in which the likelihood is flat."""
        roots, axes = np.linalg.eigh(self.target.curvature(self._objective(), self.point))
        root = axes[:, roots > FLAT] / np.sqrt(roots[roots > FLAT])
        if self.model.weighted:
            root = sandwich(self.target, self.point, root, self.model.weights)
        return root, axes[:, roots <= FLAT]

    def describe(self, quantity: Quantity, support: Support = "real") -> pd.DataFrame:
        """By the delta method, on a scale without bounds. What lies on a boundary gets no interval."""
        (link, back), (root, flat) = LINKS[support], self.axes
        estimate = quantity(self.point[None]).ravel()
        with np.errstate(all="ignore"):
            slopes = jacobian(lambda points: quantity(points).reshape(len(points), -1), self.point)
            linked = jacobian(lambda points: link(quantity(points).reshape(len(points), -1)), self.point)
            inside = np.linalg.norm(flat.T @ linked, axis=0) <= 0.01 * np.linalg.norm(linked, axis=0)
            reach = np.where(inside, ndtri(0.975) * np.linalg.norm(root.T @ linked, axis=0), np.nan)
            se = np.where(inside, np.linalg.norm(root.T @ slopes, axis=0), np.nan)
            lower, upper = back(link(estimate) - reach), back(link(estimate) + reach)
        return pd.DataFrame({"estimate": estimate, "se": se, "lower": lower, "upper": upper})

    def _describe_reported(self, name: str) -> pd.DataFrame:
        return self.describe(
            lambda points: self.target.report(points)[name], self.target.graph.reported[name].support
        )

    def renumbered(self, order: np.ndarray) -> Self:
        best = replace(
            self.modes[0], point=Symmetry(self.target.graph, len(order)).matrix(order) @ self.point
        )
        return type(self)(self.model, self.target, [best, *self.modes[1:]], self.seed)

    def headline(self) -> str:
        starts = sum(mode.starts for mode in self.modes)
        return (
            f"Maximum likelihood: log L = {self.loglik:.3f}, {self.n_params} parameters, BIC = {self.bic:.2f}; "
            f"reached by {self.modes[0].starts} of {starts} starts"
        )

    def diagnose(self) -> Diagnosis:
        diagnosis, best = Diagnosis(), self.modes[0]
        if not best.converged:
            diagnosis.problems.append(
                "The likelihood was still rising when the search stopped. Simplify the model."
            )
        if best.starts == 1 and len(self.modes) > 1:
            diagnosis.problems.append(
                "Only one start reached this optimum. Refit with more, such as starts=200."
            )
        if rivals := [mode for mode in self.modes[1:] if not mode.flaw and mode.value > best.value - 2]:
            diagnosis.problems.append(
                f"A rival solution is only {best.value - rivals[0].value:.2f} lower in log-likelihood, so the data "
                "hardly prefer this one. Use fit(), which averages over rivals, or fewer classes."
            )
        if flaws := [mode.flaw for mode in self.modes if mode.flaw]:
            diagnosis.problems.append(f"Some starts were set aside because {flaws[0]}.")
        if self.axes[1].size:
            self._name_boundaries(diagnosis)
        return diagnosis

    def _name_boundaries(self, diagnosis: Diagnosis) -> None:
        reported, summary = self.target.graph.reported, self.summary()
        labels = summary.index[summary["se"].isna()]
        variances = [
            label for label in labels if reported[label.split("[")[0]].support in ("positive", "correlation")
        ]
        if variances:
            diagnosis.problems.append(
                f"A variance has collapsed or a correlation is perfect: {', '.join(variances)}. Drop that random "
                "effect, share the variance between classes, or use fit(), whose priors keep it inside."
            )
        if others := [label for label in labels if label not in variances]:
            diagnosis.notes.append(
                f"These lie on a boundary, or the data do not fix them, so they have no interval: {', '.join(others)}."
            )
