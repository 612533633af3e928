"""Importance sampling: the corrected Laplace posterior, and the evidence.

Both work on one labelling of the classes, the part of the space in which a point needs no renumbering to agree
with a pivot. Every other labelling is a copy of that part, however much the classes overlap.
"""

import numpy as np
from scipy.special import expit, logsumexp

from bayesgmm.inference.approximation import Approximation
from bayesgmm.inference.relabel import tally_of, votes
from bayesgmm.inference.sampler import Sample, Settings
from bayesgmm.inference.symmetry import Symmetry
from bayesgmm.inference.target import Target

MOST_PARETO_K = 0.7
_ROUNDS = 3


class Evidence(float):
    """A log marginal likelihood: a number, with its Monte Carlo standard `error`."""

    error: float

    def __repr__(self) -> str:
        return f"{self:.3f} ± {self.error:.3f}"


def _weigh(
    target: Target, symmetry: Symmetry, pivot: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log of likelihood times prior at each point, and the order that would renumber it."""
    loglik, agreement = target.totals(points, votes(target, pivot))
    orders = symmetry.match(np.nan_to_num(agreement))
    return np.nan_to_num(loglik + target.log_prior(points), nan=-np.inf, neginf=-np.inf), orders


def _in_one_labelling(
    target: Target, symmetry: Symmetry, pivot: np.ndarray, points: np.ndarray
) -> np.ndarray:
    density, orders = _weigh(target, symmetry, pivot, points)
    return np.where((orders == np.arange(target.classes)).all(axis=1), density, -np.inf)


def laplace(
    target: Target,
    approximation: Approximation,
    symmetry: Symmetry,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Sample | None, str]:
    """Draws by Pareto-smoothed importance sampling (Vehtari et al. 2024), or None where it fails; and a note.

    The proposal is a t distribution at the mode. If it is poor, it moves to the weighted draws' moments.
    """
    from arviz_stats.base import array_stats
    from scipy import stats

    if approximation.weights[0] < 0.99:
        return None, "the posterior has rival modes"
    mode = approximation.means[0]
    root = approximation.roots[0]
    shape = (settings.chains, settings.draws or (300 if target.large else 500))
    pivot, mean, covariance = target.pointwise(mode[None]).probabilities[0], mode, root @ root.T
    for attempt in range(_ROUNDS):
        proposal = stats.multivariate_t(mean, covariance, df=10 + (4 - attempt) * target.size)
        points = proposal.rvs(np.prod(shape) * 2**attempt, rng).reshape(-1, target.size)
        log_ratios = _in_one_labelling(target, symmetry, pivot, points) - proposal.logpdf(points)
        log_weights, k = array_stats.psislw(-np.maximum(log_ratios, log_ratios.max() - 700))
        weights = np.exp(log_weights - logsumexp(log_weights))
        ess = 1 / (weights @ weights)
        if k < MOST_PARETO_K and ess >= np.prod(shape) / 2:
            # Copies of a draw stay side by side, so that ArviZ's effective sample size allows for them.
            kept = points[
                np.searchsorted(weights.cumsum(), (np.arange(np.prod(shape)) + rng.random()) / np.prod(shape))
            ]
            return Sample(
                target, kept.reshape(*shape, -1), tally_of(target, kept), {}
            ), f"Pareto k is {k:.2f}"
        trust = ess / (ess + 5 * target.size)
        covariance = trust * np.cov(points.T, aweights=weights, ddof=0) + (1 - trust) * covariance
        mean = weights @ points
    return None, f"Pareto k is {k:.2f} (below {MOST_PARETO_K} is wanted), with {ess:.0f} effective draws"


def evidence(sample: Sample, rng: np.random.Generator) -> Evidence:
    """Bridge sampling (Meng and Wong 1996) from a normal distribution fitted to the first half of each chain.

    The error is that of Frühwirth-Schnatter (2004).
    """
    from arviz_stats.base import array_stats
    from scipy import stats

    target, pivot = sample.target, sample.tally.membership
    symmetry = Symmetry(target.graph, target.classes)
    first, second = (half.reshape(-1, target.size) for half in np.array_split(sample.points, 2, axis=1))
    proposal = stats.multivariate_normal(first.mean(axis=0), np.cov(first.T) + 1e-12 * np.eye(target.size))
    density, orders = _weigh(target, symmetry, pivot, second)
    at_draws = density - proposal.logpdf(symmetry.apply(second, orders))
    points = proposal.rvs(max(2 * len(second), 4000), rng).reshape(-1, target.size)
    at_proposals = _in_one_labelling(target, symmetry, pivot, points) - proposal.logpdf(points)

    def effective(values: np.ndarray) -> float:
        return float(array_stats.ess(values.reshape(len(sample.points), -1), method="mean"))

    value, balance = np.median(at_draws), np.log(effective(at_draws) / len(points))
    for _ in range(100):
        up, down = expit(at_proposals - value + balance), expit(value - balance - at_draws)
        value += np.log(up.mean() / down.mean()) - balance
    result = Evidence(value + np.log(float(symmetry.count)))
    result.error = float(
        np.sqrt(up.var() / up.mean() ** 2 / len(up) + down.var() / down.mean() ** 2 / effective(down))
    )
    return result
