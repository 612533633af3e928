"""P-values by permuting the scores, which puts predictors of every kind on one scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from bayesgmm.trees.cuts import Cuts
from bayesgmm.trees.statistics import Test

_EXACT = 1500  # above this many people, each bin's sum is drawn from fewer and scaled up
_FIRST, _MOST = 64, 20_000
_ANCHOR = 5  # the tail is extended from the replicate of this rank
_ENOUGH = 20  # replicates above the observed value, after which more add little
_HELD = 4_000_000


@dataclass
class Scores:
    """Whitened scores of the people who have a predictor, and the `cells` in which their spread may differ."""

    z: np.ndarray
    cells: np.ndarray | None = None

    def standardised(self, weights: np.ndarray) -> np.ndarray:
        """The scores with the same spread in every cell. Each permutation is treated likewise."""
        if self.cells is None:
            return self.z
        relative = _relative(weights)
        return _within_cells((self.z * relative)[:, None], self.cells)[:, 0] / relative


def _relative(weights: np.ndarray) -> np.ndarray:
    return (weights / np.sqrt(np.mean(weights**2)))[:, None]


def _within_cells(z: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Give people by replicates by scores a second moment of one in each cell."""
    standard = np.empty_like(z)
    for cell in np.unique(cells):
        own = z[cells == cell].swapaxes(0, 1)
        roots, axes = np.linalg.eigh(own.mT @ own / own.shape[1])
        scaled = axes * np.where(roots > 1e-6, roots, np.inf)[:, None] ** -0.5
        standard[cells == cell] = (own @ (scaled @ axes.mT)).swapaxes(0, 1)
    return standard


class _Trial:
    """One predictor's statistic, and its replicates so far."""

    def __init__(self, cuts: Cuts, test: Test, z: np.ndarray, exact: bool) -> None:
        self.cuts, self.statistic, self.null = cuts, test.statistic, np.zeros(0)
        bins = test.of_level[cuts.level]
        sums = np.column_stack([np.bincount(bins, cuts.weights * column) for column in z.T])
        self.observed = float(test.statistic(sums[:, :, None])[0])
        used = np.bincount(bins)
        if not exact:
            used = np.maximum(-(-used * _EXACT // cuts.n), np.minimum(used, min(32, _EXACT // len(used))))
        scale = np.sqrt(np.bincount(bins, cuts.weights**2) / used).astype(np.float32)
        self.rows = int(used.sum())
        self._summing = csr_array(
            (np.repeat(scale, used), np.arange(self.rows), np.append(0, used.cumsum())),
            (len(used), self.rows),
        )

    def replicate(self, drawn: np.ndarray) -> None:
        sums = self._summing @ drawn[: self.rows].reshape(self.rows, -1)
        self.null = np.append(self.null, self.statistic(sums.reshape(-1, *drawn.shape[1:]).mT.copy()))

    @property
    def reached(self) -> int:
        """How many replicates are at least as large as the observed value."""
        return int((self.null >= self.observed - 1e-4).sum())

    def log_p(self, chance: float) -> float:
        """By rank, with ties broken by `chance`; beyond the replicates, by an exponential tail."""
        above = int((self.null > self.observed + 1e-4).sum())
        reached = self.reached
        total = len(self.null) + 1
        if reached >= _ANCHOR:
            return float(np.log((above + chance * (reached - above + 1)) / total))
        extended = np.log(_ANCHOR / total) - (self.observed - np.partition(self.null, -_ANCHOR)[-_ANCHOR])
        return float(max(extended, np.log(reached / total)) if reached else extended)

    def wanted(self, level: float) -> int:
        """The number of replicates that a decision at this level needs."""
        distance = self.log_p(0.5) - np.log(level)
        if distance > 2 or self.reached >= _ENOUGH:
            return 0
        return min(_MOST, int((1 if distance < -5 else _ENOUGH) / level))


def calibrate(
    cuts: Sequence[Cuts], tests: Sequence[Test], scores: Scores, level: float | None, rng: np.random.Generator
) -> list[tuple[float, float]]:
    """The statistic and log p-value of predictors that the same people have.

    Replicates are added while a p-value is near `level` (Besag and Clifford 1991). Without one, a few rank them.
    """
    weights, exact = cuts[0].weights, cuts[0].n <= _EXACT or scores.cells is not None
    z, pool = scores.standardised(weights), (scores.z * _relative(weights)).astype(np.float32)
    trials = active = [_Trial(own, test, z, exact) for own, test in zip(cuts, tests, strict=True)]
    count, done = _FIRST, 0
    while active:
        rows = max(trial.rows for trial in active)
        for part in np.array_split(range(count), min(count, -(-count * rows * pool.shape[1] // _HELD))):
            drawn = _draw(pool, rows, len(part), exact, rng)
            if scores.cells is not None:
                drawn = _within_cells(drawn, scores.cells[np.argsort(cuts[0].level, kind="stable")])
            for trial in active:
                trial.replicate(drawn)
        done += count
        wanted = [trial.wanted(level) if level else 0 for trial in active]
        active = [trial for trial, needs in zip(active, wanted, strict=True) if needs > done]
        count = min(2 * done, max(wanted) - done)
    return [(trial.observed, trial.log_p(1 - rng.random())) for trial in trials]


def _draw(pool: np.ndarray, rows: int, count: int, exact: bool, rng: np.random.Generator) -> np.ndarray:
    """People by at least `count` replicates by scores."""
    if not exact:
        return pool.take(rng.integers(len(pool), size=(rows, count)), axis=0)
    # Products of two sets of permutations are uniform and independent in pairs, and far cheaper than new ones.
    side = math.isqrt(count - 1) + 1
    first, second = rng.permuted(np.broadcast_to(np.arange(rows), (2, side, rows)), axis=2)
    return pool.take(first.T, axis=0).take(second.T, axis=0).reshape(rows, side * side, -1)
