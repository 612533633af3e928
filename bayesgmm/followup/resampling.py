"""Refitting under other weights for the people. All refits share the fit's compiled programs."""

from weakref import WeakKeyDictionary

import numpy as np

from bayesgmm.errors import ModelError
from bayesgmm.inference.optimise import Ascent, ascend, inverse
from bayesgmm.inference.search import Mode, Search
from bayesgmm.inference.target import Target, by_point
from bayesgmm.results.estimate import Estimate
from bayesgmm.results.latent_classes import ClassFit

_DRAWS = 200
_refitted: WeakKeyDictionary[ClassFit, np.ndarray] = WeakKeyDictionary()


class Refits:
    """Climbs the fit's likelihood (`prior` 0) or posterior density (`prior` 1) with the people reweighted."""

    def __init__(self, fit: ClassFit, prior: float) -> None:
        self.fit, self.target, self.prior = fit, fit.target, prior

    def mass(self, counts: np.ndarray) -> np.ndarray:
        """Each pattern's weight when each person counts so many times."""
        return np.bincount(self.target.pattern, counts * self.fit.model.weights, len(self.target.weights))

    def search(self, mass: np.ndarray, rng: np.random.Generator) -> list[Mode]:
        """The sound modes that a whole search finds under one mass, best first."""
        target = Target(self.target.problem.reweighted(mass))
        try:
            return [
                mode
                for mode in Search(target, self.fit.model.degenerate, self.prior, rng).run()
                if not mode.flaw
            ]
        except ModelError:
            return []

    def metric(self, point: np.ndarray) -> np.ndarray:
        """The inverse curvature of the original data at a point, which serves refits that start there."""
        return inverse(self.target.curvature(self.target.objective(prior=self.prior), point), 1.0)

    def sound(self, points: np.ndarray) -> np.ndarray:
        """Which points are solutions, and not collapses."""
        return np.array(
            [not self.fit.model.degenerate(each) for each in by_point(self.target.report(points))]
        )

    def climb(self, masses: np.ndarray, point: np.ndarray, metric: np.ndarray, tolerance: float) -> Ascent:
        """The nearest maximum for each of at most a batch of masses."""
        objective = self.target.objective(masses, prior=self.prior)
        return ascend(objective, np.tile(point, (len(masses), 1)), metric, tolerance=tolerance)


def parameter_draws(fit: ClassFit) -> np.ndarray:
    """Points that spread as the fit's uncertainty does: posterior draws, or else refits with random weights.

    Refits (Newton and Raftery 1994) follow a skewed likelihood and allow for sampling weights. They are made
    under the default priors, without which a class with few events can swing to any curve, and are then centred
    on the estimate.
    """
    if not isinstance(fit, Estimate):
        return fit.spaced(_DRAWS)
    if fit not in _refitted:
        refits, rng, points = Refits(fit, 1.0), np.random.default_rng(fit.seed), []
        mode = refits.climb(fit.target.weights[None], fit.point, refits.metric(fit.point), 1e-3).points[0]
        metric = refits.metric(mode)
        for batch in np.array_split(range(_DRAWS), -(-_DRAWS // fit.target.batch)):
            masses = np.array([refits.mass(rng.exponential(size=fit.n_subjects)) for _ in batch])
            points.append(refits.climb(masses, mode, metric, 0.01).points)
        ends = np.concatenate(points)
        _refitted[fit] = fit.point + ends - ends.mean(axis=0)
    return _refitted[fit]
