"""What a fit says of each person's class, and how its uncertainty passes into later estimates.

A later estimate solves estimating equations, summed over people. Its covariance is the sandwich of those
equations stacked on the fit's own (Gong and Samaniego 1981).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesgmm.followup.wald import Solution
from bayesgmm.inference.target import jacobian
from bayesgmm.results.estimate import FLAT, Estimate
from bayesgmm.results.latent_classes import ClassFit

_DRAWS = 400
_STEP = 1e-4  # in standard errors


class Classes(NamedTuple):
    """People by classes: the probabilities given all that the fit knows, and given the outcomes alone.

    People are contiguous in memory, here and in what follows, which makes sums over classes several times faster.
    """

    posterior: np.ndarray
    from_outcomes: np.ndarray


#: Pairs of people-by-anything arrays. A person's terms are the outer products of their rows.
type Terms = list[tuple[np.ndarray, np.ndarray]]
type Equations = Callable[[np.ndarray, Classes], Terms]


def summed(terms: Terms, weights: np.ndarray) -> np.ndarray:
    """The weighted sum of everyone's terms."""
    return np.concatenate([((left.T * weights) @ right).ravel() for left, right in terms])


class FirstStep:
    """A fit's classes, for the people that a mask over ``model.ids`` picks.

    Attributes
    ----------
    classes : Classes
        At the estimate, or averaged over the posterior.
    weights : ndarray
        Those people's sampling weights.
    """

    def __init__(self, fit: ClassFit, people: np.ndarray | slice = slice(None)) -> None:
        self.fit, self.points = fit, fit.spaced(_DRAWS)
        self.weights, self._pattern = fit.model.weights[people], fit.target.pattern[people]
        totals = np.zeros((2, fit.model.classes, len(self.weights))).swapaxes(1, 2)
        for classes in self._at(self.points):
            totals[0] += classes.posterior
            totals[1] += classes.from_outcomes
        self.classes = Classes(*totals / len(self.points))

    def _at(self, points: np.ndarray) -> Iterator[Classes]:
        log_share = np.log(self.fit.parameters["share"].clip(1e-300))[:, None]
        for chunk in self.fit.target.pointwise_chunks(points):
            for pair in zip(chunk.probabilities, softmax(chunk.within + log_share, axis=1), strict=True):
                yield Classes(*(each.take(self._pattern, axis=1).T for each in pair))

    def solution(self, equations: Equations, point: np.ndarray) -> Solution:
        """A root of the equations, with a covariance that holds the uncertainty of both steps."""

        def totals(points: np.ndarray) -> np.ndarray:
            return np.array([summed(equations(u, self.classes), self.weights) for u in points])

        left, sizes, right = np.linalg.svd(jacobian(totals, point).T)
        inverse = (right[sizes > FLAT].T / sizes[sizes > FLAT]) @ left[:, sizes > FLAT].T
        parts = [a[:, :, None] * b[:, None, :] for a, b in equations(point, self.classes)]
        own = np.hstack([part.reshape(len(part), -1) for part in parts]) * self.weights[:, None]
        root, linear, rest = self._moves(lambda classes: summed(equations(point, classes), self.weights))
        shared = (own.T @ self._influence(root)) @ linear
        spread = own.T @ own + linear.T @ linear + rest.T @ rest + shared + shared.T
        return Solution(point, inverse @ spread @ inverse.T, right[sizes <= FLAT].T)

    def _moves(self, total: Callable[[Classes], np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A square root of the fit's covariance, how far each column moves the total, and what is not linear."""

        def totals(points: np.ndarray) -> np.ndarray:
            return np.array([total(classes) for classes in self._at(points)])

        if isinstance(self.fit, Estimate):
            root, point = self.fit.axes[0], self.fit.point
            linear = (totals(point + _STEP * root.T) - totals(point - _STEP * root.T)) / (2 * _STEP)
            return root, linear, linear[:0]
        points, moves = (
            (each - each.mean(axis=0)) / np.sqrt(len(each) - 1) for each in (self.points, totals(self.points))
        )
        frame = np.linalg.qr(points)[0]
        return points.T @ frame, frame.T @ moves, moves - frame @ (frame.T @ moves)

    def _influence(self, root: np.ndarray) -> np.ndarray:
        """How far each person moves the fit along the columns of `root`: their scores, made orthonormal."""
        target = self.fit.target
        scores = np.nan_to_num(target.scores(self.points.mean(axis=0))) @ root
        squares = np.bincount(target.pattern, self.fit.model.weights**2, len(scores))
        roots, axes = np.linalg.eigh((scores.T * squares) @ scores)
        axes, roots = axes[:, roots > 1e-8], roots[roots > 1e-8]
        return (scores @ (axes / np.sqrt(roots)) @ axes.T)[self._pattern] * self.weights[:, None]
