"""Relating fixed classes to further variables.

Two-step estimation (Bakk and Kuha 2018) maximises the likelihood of the further variables with each class's
density of the repeated outcome held fixed. BCH (Bolck, Croon and Hagenaars 2004; Vermunt 2010) weights people
by the inverse of the classification-error matrix, here under proportional assignment.

Both read a person's class from their outcomes alone, so a membership covariate may act on a distal outcome
directly. Both measure the errors among the people used, so who is used may depend on the outcomes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from scipy.special import digamma, expit, gammaln, log_softmax, logit

from bayesgmm.errors import DataError, ModelError
from bayesgmm.followup.first_step import Classes, FirstStep, Terms, summed
from bayesgmm.followup.wald import Solution
from bayesgmm.inference.optimise import ascend

METHODS = ("two_step", "bch")
_RUNAWAY = 100.0  # a coefficient that no bounded objective reaches, in coordinates of order one
_LEAST_DISPERSION = 1e-3


class Part(Protocol):
    """A model of something given the class. Its parameters are of order one."""

    @property
    def start(self) -> np.ndarray: ...

    def density(self, u: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], Terms]]:
        """People by classes, the log-density; and a function from class weights to the gradient's terms."""


@dataclass(frozen=True)
class Logit:
    """Class probabilities from the columns of `x`, against the first class."""

    x: np.ndarray
    classes: int

    @property
    def start(self) -> np.ndarray:
        return np.zeros((self.classes - 1) * self.x.shape[1])

    def coefficients(self, u: np.ndarray) -> np.ndarray:
        """Classes by columns."""
        return np.pad(u.reshape(self.classes - 1, -1), ((1, 0), (0, 0)))

    def density(self, u: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], Terms]]:
        logp = log_softmax(self.coefficients(u) @ self.x.T, axis=0).T
        return logp, lambda mass: [((mass - np.exp(logp))[:, 1:], self.x)]


@dataclass(frozen=True)
class Regression:
    """An outcome with a level for each class and common slopes on the columns of `x`.

    With `spread`, each class also has its own standard deviation or negative-binomial dispersion. Without,
    the density is only a quasi-likelihood for the mean.
    """

    z: np.ndarray
    x: np.ndarray
    classes: int
    link: str
    spread: bool

    @property
    def start(self) -> np.ndarray:
        level = {"identity": float, "logit": logit, "log": np.log}[self.link](self.z.mean())
        return np.repeat([level, 0.0, 0.5], [self.classes, self.x.shape[1], self.classes * self.spread])

    def split(self, u: np.ndarray) -> list[np.ndarray]:
        """Levels, slopes and spreads."""
        return np.split(u, [self.classes, self.classes + self.x.shape[1]])

    def collapsed(self, u: np.ndarray) -> bool:
        """Whether a standard deviation has run to zero, where the likelihood has no bound."""
        return self.link == "identity" and bool((self.split(u)[2] < np.log(1e-3)).any())

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The expected outcome."""
        return expit(eta) if self.link == "logit" else np.exp(eta.clip(max=40)) if self.link == "log" else eta

    def predictor(self, u: np.ndarray) -> np.ndarray:
        """People by classes."""
        levels, slopes, _ = self.split(u)
        return (levels[:, None] + self.x @ slopes).T

    def density(self, u: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], Terms]]:
        z, eta, one = self.z[:, None], self.predictor(u), np.ones((len(self.z), 1))
        if self.spread:
            logp, slope, *others = (_normal if self.link == "identity" else _counts)(z, eta, self.split(u)[2])
        else:
            mean, others = self.mean(eta), []
            cumulant = (
                np.logaddexp(0, eta) if self.link == "logit" else mean if self.link == "log" else eta**2 / 2
            )
            logp, slope = z * eta - cumulant, z - mean
        return logp, lambda mass: [
            (mass * slope, one),
            ((mass * slope).sum(axis=1, keepdims=True), self.x),
            *((mass * other, one) for other in others),
        ]


def _normal(z: np.ndarray, eta: np.ndarray, log_sd: np.ndarray) -> tuple[np.ndarray, ...]:
    error = (z - eta) * np.exp(-log_sd)
    return -(error**2) / 2 - log_sd, error * np.exp(-log_sd), error**2 - 1


def _counts(z: np.ndarray, eta: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, ...]:
    """The negative binomial, by the square root of its dispersion, so that the Poisson is no boundary."""
    size, mean = 1 / (_LEAST_DISPERSION + root**2), np.exp(eta.clip(max=40))
    shrink, error = np.log1p(mean / size), (z - mean) / (size + mean)
    logp = gammaln(z + size) - gammaln(size) - (size + z) * shrink + z * (eta - np.log(size))
    by_size = digamma(z + size) - digamma(size) - shrink - error
    return logp, size * error, -2 * root * size**2 * by_size


class SecondStep:
    """Fits each part in turn. No part changes the classes of those before it.

    The parameters are the joint table of true by assigned class, then each part's.
    """

    def __init__(self, first: FirstStep, method: str, parts: Sequence[Part]) -> None:
        self.first, self.bch, self.parts = first, method == "bch", parts
        self._ends = np.cumsum([first.fit.model.classes**2, *(len(part.start) for part in parts)])

    def last(self, u: np.ndarray) -> np.ndarray:
        """The last part's parameters."""
        return u[self._ends[-2] :]

    def solve(self, what: str) -> Solution:
        """Estimate everything. `what` names the variables for messages."""
        weights, classes = self.first.weights, self.first.classes
        table = (classes.posterior.T * weights) @ classes.from_outcomes / weights.sum()
        _refuse_unclear(table, classes.posterior.sum(axis=0), what)
        found, known = [table.ravel()], self._evidence(table, classes)
        for part in self.parts:
            metric = np.eye(len(part.start)) * len(table) / weights.sum()
            objective = partial(self._objective, part, known)
            found.append(ascend(objective, part.start[None], metric, tolerance=1e-10).points[0])
            if np.abs(found[-1]).max() > _RUNAWAY:
                raise ModelError(
                    f"The estimates for {what} have no finite value, as a class has almost none of some value. "
                    + ("Use method='two_step'." if self.bch else "Merge rare values or drop a term.")
                )
            known = self._given(part, found[-1], known)[2]
        return self.first.solution(self._equations, np.concatenate(found))

    def _evidence(self, table: np.ndarray, classes: Classes) -> np.ndarray:
        """People by classes: BCH weights, or the log-density of the outcomes up to a constant."""
        if self.bch:
            return (np.linalg.inv(table.T / table.sum(axis=1)) @ classes.from_outcomes.T).T
        return np.log(classes.from_outcomes.clip(1e-300) / table.sum(axis=1))

    def _given(self, part: Part, u: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, Terms, np.ndarray]:
        """Each person's objective, the gradient's terms, and what the next part knows of the classes."""
        logp, terms = part.density(u)
        if self.bch:
            return (known * logp).sum(axis=1), terms(known), known
        joint = known + logp
        updated = log_softmax(joint, axis=1)
        return joint.max(axis=1) - updated.max(axis=1), terms(np.exp(updated)), updated

    def _objective(
        self, part: Part, known: np.ndarray, points: np.ndarray, _: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            values, terms, _ = self._given(part, points[0], known)
        return (values @ self.first.weights)[None], summed(terms, self.first.weights)[None]

    def _equations(self, u: np.ndarray, classes: Classes) -> Terms:
        table, *rest = np.split(u, self._ends[:-1])
        people, count = classes.posterior.shape
        cells = (classes.posterior.T[:, None] * classes.from_outcomes.T).reshape(-1, people).T
        found = [(np.ones((people, 1)), cells - table)]
        known = self._evidence(table.reshape(count, -1), classes)
        for part, own in zip(self.parts, rest, strict=True):
            _, terms, known = self._given(part, own, known)
            found += terms
        return found


def _refuse_unclear(table: np.ndarray, expected: np.ndarray, what: str) -> None:
    if expected.min() < 1.5:
        raise DataError(
            f"Class {expected.argmin() + 1} is expected to hold only {expected.min():.1f} of the people who have "
            f"{what}, too few to describe it. Fit fewer classes, or fill in the missing values."
        )
    if np.abs(np.linalg.eigvals(table / table.sum(axis=1, keepdims=True))).min() < 0.01:
        raise ModelError(
            f"The outcomes cannot tell some classes apart, so {what} cannot be related to them. Fit fewer classes."
        )
