"""The search for the modes of a mixture's likelihood or posterior.

A start is a division of the people among the classes. EM turns it into parameters, and BFGS finishes.
The first starts divide people by their scores under one pooled class. Later ones take a good mode, drop
one class and split another, until that stops finding anything better.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from bayesgmm.errors import ModelError
from bayesgmm.inference.optimise import Ascent, ascend, inverse, polish
from bayesgmm.inference.symmetry import Symmetry
from bayesgmm.inference.target import Objective, Target
from bayesgmm.inference.tasks import cores, in_task

type Degenerate = Callable[[Mapping[str, np.ndarray]], str | None]

#: Two ends of the search whose values differ by less than this are one optimum.
SAME = 0.01
_COSTLY = 40_000  # the cost of a problem from which the search makes half as many starts
_SLOW = (
    6e-5  # seconds for a gradient, from which threads gain more than they lose to the bookkeeping in NumPy
)
_FEATURES = 6
_EM_STEPS = (12, 5)  # quasi-Newton iterations in each M step


@dataclass
class Mode:
    """A local maximum, and how many starts ended there. `flaw` says why it is no solution, if it is not."""

    point: np.ndarray
    value: float
    starts: int
    flaw: str | None
    converged: bool = True


class Search:
    """Finds the modes of the likelihood (`prior` 0) or of the posterior (`prior` 1)."""

    def __init__(
        self, target: Target, degenerate: Degenerate, prior: float, rng: np.random.Generator
    ) -> None:
        self.target, self.degenerate, self.prior, self.rng = target, degenerate, prior, rng
        self.objective = target.objective(prior=prior)
        self.symmetry = Symmetry(target.graph, target.classes)
        self.modes: list[Mode] = []
        self._effort = 1 if target.problem.cost > _COSTLY else 2

    @cached_property
    def pooled(self) -> np.ndarray:
        """All classes fitted to everyone alike. Every start sets out from there."""
        target, objective, u = self.target, self._pooling(), np.zeros(self.target.size)
        for _ in range(2):
            metric = inverse(
                target.curvature(objective, u), 0.02 * target.weights.sum() / target.classes + 0.5
            )
            u = ascend(objective, u[None], metric, tolerance=1e-3).points[0]
        return u

    @cached_property
    def metric(self) -> np.ndarray:
        """The inverse curvature at `pooled`."""
        return inverse(self.target.curvature(self._pooling(), self.pooled), 1.0)

    def on(self, target: Target, rng: np.random.Generator) -> "Search":
        """A search of the same model on other data, so like these that its starts can set out from the same place."""
        search = Search(target, self.degenerate, self.prior, rng)
        search.pooled, search.metric = self.pooled, self.metric
        return search

    def _pooling(self) -> Objective:
        mass = np.tile(self.target.weights / self.target.classes, (1, self.target.classes, 1))
        return self.target.objective(mass, fixed=True, prior=1.0)

    def run(self, starts: int | None = None, patience: int = 2) -> list[Mode]:
        """Search, and return the modes: sound ones first, best first."""
        classes = self.target.classes
        if classes == 1:
            self.climb(self._jittered(self.pooled, starts or 4, np.arange(starts or 4)[:, None] * 3.0))
            return self.finish()
        self.start_from([self._random_division() for _ in range(starts or self._effort * 8 * classes)])
        stale = 0
        for _ in range(12):
            before = self.modes[0].value if self.modes and not self.modes[0].flaw else -np.inf
            if self.modes:
                self._try_moves()
            stale = (
                0
                if self.modes and self.modes[0].value > before + SAME and not self.modes[0].flaw
                else stale + 1
            )
            # A landscape where most starts end at one top needs no second look.
            agreed = self.modes and self.modes[0].starts > 0.6 * sum(mode.starts for mode in self.modes)
            if stale >= (1 if agreed else patience):
                break
        return self.finish()

    def start_from(self, divisions: Sequence[np.ndarray]) -> None:
        """Run starts from class probabilities, each classes by patterns."""
        self._in_batches(self._em_then_ascend, np.array(divisions))

    def climb(self, points: np.ndarray) -> None:
        """Run starts from parameter values."""
        self._in_batches(lambda batch: ascend(self.objective, batch, self.metric), points)

    def follow(self, division: np.ndarray) -> None:
        """Climb from a full M step, so as to end no lower than the nested fit that gave these probabilities."""
        self._record(ascend(self.objective, self.m_step(division)[None], self.metric))

    def m_step(self, division: np.ndarray) -> np.ndarray:
        """The best parameters if these class probabilities were known."""
        mass = (division * self.target.weights)[None]
        start = ascend(self.target.objective(mass, fixed=True, prior=1.0), self.pooled[None], self.metric)
        return polish(
            self.target, self.target.objective(mass, fixed=True, prior=self.prior), start.points[0]
        ).points[0]

    def grow(self, smaller: Target, point: np.ndarray, starts: int) -> None:
        """Run starts that split the classes of an estimate with fewer, on the same patterns."""
        nearby = point + 1e-3 * self.rng.normal(size=(_FEATURES, len(point)))
        division = smaller.pointwise(point[None]).probabilities[0]
        features = _features(smaller, point, nearby)
        have, classes, divisions = smaller.classes, self.target.classes, []
        for start in range(starts):
            grown = np.pad(division, ((0, classes - have), (0, 0)))
            for into in range(have, classes):
                source = start % have if into == have else int(self.rng.integers(have))
                grown = self.split(grown, features[source], source, into)
            divisions.append(grown)
        self.start_from(divisions)

    def adopt(self, other: "Search") -> None:
        """Climb from the leading modes of a search on fewer people, keeping their counts of starts."""
        growth = self.target.weights.sum() / other.target.weights.sum()
        for mode in other.modes[:5]:
            if not mode.flaw and mode.value > other.modes[0].value - 30:
                metric = inverse(other.target.curvature(other.objective, mode.point), 0.1) / growth
                self._record(ascend(self.objective, mode.point[None], metric, tolerance=1e-5), mode.starts)

    def finish(self) -> list[Mode]:
        """Polish the leading modes, and return all."""
        if not self.modes:
            raise ModelError(
                "The likelihood is not finite at any start. Look for extreme values in the data."
            )
        if self.modes[0].flaw:
            raise ModelError(f"Every start ends where {self.modes[0].flaw}.")
        leading = [mode for mode in self.modes[:4] if not mode.flaw and mode.value > self.modes[0].value - 1]
        leading = [mode for mode in leading if not (self.target.large and mode.converged)]
        self.modes = [mode for mode in self.modes if not any(mode is other for other in leading)]
        for mode in leading:
            self._record(polish(self.target, self.objective, mode.point), mode.starts)
        if self.modes[0].flaw:
            raise ModelError(f"Every start ends where {self.modes[0].flaw}.")
        return self.modes

    @cached_property
    def _threads(self) -> int:
        """Each start is on its own, so this changes no result."""
        points = np.tile(self.pooled, (self.target.batch, 1))
        began = time.perf_counter()
        self.objective(points, np.zeros(len(points), int))
        return cores() if time.perf_counter() - began > _SLOW * len(points) else 1

    def _in_batches(self, run: Callable[[np.ndarray], Ascent], starts: np.ndarray) -> None:
        self.metric  # noqa: B018  (once, before the threads need it)
        count = -(-len(starts) // self.target.batch)
        # Within a job of many fits the other cores are taken, and one batch of small ones is not worth dividing.
        threads = 1 if in_task() and count == 1 else self._threads
        batches = np.array_split(starts, min(max(count, threads), len(starts)))
        with ThreadPoolExecutor(threads) as pool:
            for ascent in pool.map(run, batches):
                self._record(ascent)

    def _em_then_ascend(self, divisions: np.ndarray) -> Ascent:
        target, points, metric = self.target, np.tile(self.pooled, (len(divisions), 1)), self.metric
        for step, iterations in enumerate(_EM_STEPS):
            if step:
                divisions = np.nan_to_num(target.pointwise(points).probabilities)
            # The prior keeps these early steps off the boundaries, from which there is no way back.
            objective = target.objective(divisions * target.weights, fixed=True, prior=1.0)
            points, _, metric, _ = ascend(objective, points, metric, iterations=iterations, tolerance=1e-2)
        return ascend(self.objective, points, metric, tolerance=1e-5)

    def _record(self, ascent: Ascent, starts: int = 1) -> None:
        values = self.target.report(ascent.points)
        for n in np.flatnonzero(np.isfinite(ascent.values)).tolist():
            flaw = self.degenerate({name: value[n] for name, value in values.items()})
            new = Mode(ascent.points[n], float(ascent.values[n]), starts, flaw, bool(ascent.converged[n]))
            for old in [
                m for m in self.modes if abs(m.value - new.value) < SAME and bool(m.flaw) == bool(flaw)
            ]:
                self.modes = [mode for mode in self.modes if mode is not old]
                new, old = (new, old) if new.value >= old.value - 1e-9 else (old, new)
                new.starts += old.starts
            self.modes.append(new)
        self.modes.sort(key=lambda mode: (bool(mode.flaw), -mode.value))

    def _jittered(self, u: np.ndarray, count: int, spread: np.ndarray | float) -> np.ndarray:
        return u + spread * self.rng.normal(size=(count, len(u))) @ np.linalg.cholesky(self.metric).T

    def features(self, u: np.ndarray) -> np.ndarray:
        """Classes by patterns by features: scores along random directions, which set unlike people apart."""
        return _features(self.target, u, self._jittered(u, _FEATURES, 1e-3))

    def _random_division(self) -> np.ndarray:
        classes = self.target.classes
        if not hasattr(self, "_pooled_features"):
            self._pooled_features = np.concatenate(self.features(self.pooled), axis=1)
        labels = self._divide(self._pooled_features, self.target.weights, classes)
        return 0.99 * np.eye(classes)[self.rng.permutation(classes)][:, labels] + 0.01 / classes

    def _divide(self, features: np.ndarray, weights: np.ndarray, parts: int) -> np.ndarray:
        """Labels from cuts along one random direction, or from the nearest of some people far apart."""
        rng, chance = self.rng, (weights + 1e-12 * self.target.weights)
        if rng.random() < 0.5:
            order = np.argsort(features @ rng.normal(size=features.shape[1]))
            labels = np.empty(len(order), int)
            cuts = rng.dirichlet(np.ones(parts)).cumsum()[:-1] * chance.sum()
            labels[order] = np.searchsorted(cuts, chance[order].cumsum() - chance[order] / 2)
            return labels
        seen = features @ rng.normal(size=(features.shape[1], rng.integers(1, 5)))
        distances: list[np.ndarray] = []
        for _ in range(parts):
            odds = chance * (np.min(distances, axis=0) + 1e-100 if distances else 1)
            distances.append(((seen - seen[rng.choice(len(seen), p=odds / odds.sum())]) ** 2).sum(axis=1))
        return np.argmin(distances, axis=0)

    def split(self, probabilities: np.ndarray, features: np.ndarray, source: int, into: int) -> np.ndarray:
        """Move a random part of one class into an empty one."""
        part = self._divide(features, probabilities[source] * self.target.weights, 2)
        division = probabilities.copy()
        division[into] = probabilities[source] * (0.005 + 0.99 * part)
        division[source] -= division[into]
        return division

    def _try_moves(self) -> None:
        classes, rng, divisions = self.target.classes, self.rng, []
        pairs = list(permutations(range(classes), 2))
        for rank, mode in enumerate([mode for mode in self.modes if not mode.flaw][:3] or self.modes[:1]):
            at, features = self.target.pointwise(mode.point[None]), self.features(mode.point)
            joint = at.within[0] + np.log(at.probabilities[0] @ self.target.weights + 1e-3)[:, None]
            count = self._effort * (min(len(pairs) + 2, 32) if rank == 0 else classes)
            for drop, source in np.resize(rng.permutation(pairs), (count, 2)):
                without = np.where(np.arange(classes)[:, None] == drop, -np.inf, joint)
                odds = np.exp(without - without.max(axis=0))
                divisions.append(self.split(odds / odds.sum(axis=0), features[source], source, drop))
            if len(self.symmetry.groups) > 1:
                divisions += [at.probabilities[0][rng.permutation(classes)] for _ in range(count)]
        self.start_from(divisions)


def _features(target: Target, u: np.ndarray, nearby: np.ndarray) -> np.ndarray:
    within = target.pointwise(np.vstack([u, nearby])).within
    return np.nan_to_num(np.moveaxis(within[1:] - within[0], 0, -1), posinf=0, neginf=0)
