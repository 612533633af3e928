"""From a model to a fit: the steps behind ``mle()`` and ``fit()``."""

import pkgutil
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bayesgmm.errors import ModelError
from bayesgmm.inference import nuts
from bayesgmm.inference.approximation import Approximation
from bayesgmm.inference.importance import laplace
from bayesgmm.inference.sampler import Settings, sample
from bayesgmm.inference.search import Mode, Search
from bayesgmm.inference.symmetry import Symmetry
from bayesgmm.inference.target import Target
from bayesgmm.inference.weighting import widened
from bayesgmm.models.base import Model, whole_number
from bayesgmm.results.estimate import Estimate
from bayesgmm.results.fit import Fit
from bayesgmm.results.posterior import Posterior

_FIRST_SAMPLE = 10_000  # people on whom the search of a large problem begins


def chosen_seed(seed: int | None) -> int:
    """The user's seed, or a new one."""
    return secrets.randbits(31) if seed is None else whole_number("seed", seed, 0, 2**63 - 1)


@contextmanager
def prepared(model: Model, method: str | None = "ml") -> Iterator[Target]:
    """The model's target, with the programs that are needed later compiling on other threads."""
    target = Target(model.problem())
    origin = np.zeros((1, target.size))
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(2) as pool:
        if method == "nuts" or (method is None and not target.large):
            pool.submit(nuts.kernel, target)
        pool.submit(target.pointwise, origin)
        pool.submit(target.report, origin)
        target.objective()
        if method != "ml":
            import_module("arviz_stats.base")
        yield target


def find_modes(
    model: Model, target: Target, prior: float, rng: np.random.Generator, starts: int | None
) -> list[Mode]:
    """The modes, with the best one's classes in the model's order. A large problem is searched on growing subsamples."""
    starts = None if starts is None else whole_number("starts", starts, 1, 100_000)
    shuffled, size, targets = rng.permutation(len(model.ids) * target.large), _FIRST_SAMPLE, []
    while 3 * size <= len(shuffled):
        targets.append(Target(model.problem(np.sort(shuffled[:size]))))
        size *= 10
    first, *later = (Search(each, model.degenerate, prior, rng) for each in [*targets, target])
    first.run(starts)
    for smaller, larger in pairwise([first, *later]):
        larger.adopt(smaller)
        larger.finish()
    return in_order(model, target, [first, *later][-1].modes)


def in_order(model: Model, target: Target, modes: Sequence[Mode]) -> list[Mode]:
    """The modes, with the first one's exchangeable classes sorted."""
    symmetry, best = Symmetry(target.graph, target.classes), modes[0]
    order = symmetry.sort(model.class_order(target.values(best.point)))
    return [replace(best, point=symmetry.matrix(order) @ best.point), *modes[1:]]


def estimate(model: Model, target: Target, modes: Sequence[Mode], seed: int) -> Estimate:
    """The model's own kind of maximum-likelihood fit."""
    return pkgutil.resolve_name(model.results["mle"])(model, target, modes, seed)


def without_priors[M: Model](model: M) -> M:
    """The model with default priors, so that the user's play no part in maximum likelihood."""
    return model.update(priors=None) if model.priors.given else model


def maximum_likelihood(model: Model, seed: int | None, *, starts: int | None = None) -> Estimate:
    """See `Model.mle`."""
    seed = chosen_seed(seed)
    with prepared(without_priors(model)) as target:
        return estimate(
            model, target, find_modes(model, target, 0.0, np.random.default_rng(seed), starts), seed
        )


def following(model: Model, probabilities: np.ndarray, seed: int, *, search_too: bool = False) -> Estimate:
    """The maximum-likelihood fit that keeps the classes of a related fit, given as people by classes."""
    with prepared(without_priors(model)) as target:
        search = Search(target, model.degenerate, 0.0, np.random.default_rng(seed))
        search.follow(target.by_pattern(probabilities))
        return estimate(
            model, target, in_order(model, target, search.run()) if search_too else search.finish(), seed
        )


def fitter(method: str, argument: str = "method") -> Callable[..., Any]:
    """A function of a model, a seed and perhaps ``starts``, which fits it by the named method."""
    if method not in ("ml", "nuts", "laplace"):
        raise ModelError(f"{argument}={method!r} is unknown. Use 'ml', 'nuts' or 'laplace'.")

    def fit(model: Model, seed: int, starts: int | None = None) -> Any:
        return (
            model.mle(seed, starts=starts)
            if method == "ml"
            else model.fit(seed, method=method, starts=starts)
        )

    return fit


def best_fit(fit: Fit) -> Estimate:
    """A fit's maximum-likelihood counterpart."""
    if not isinstance(fit, Estimate | Posterior):
        raise ModelError(f"This needs a fit, not a {type(fit).__name__}. Call .mle() or .fit() on the model.")
    return fit.mle if isinstance(fit, Posterior) else fit


def posterior(
    model: Model, seed: int | None, method: str | None, settings: Settings, starts: int | None
) -> Posterior:
    """See `Model.fit`."""
    if method not in (None, "nuts", "laplace"):
        raise ModelError(
            f"method={method!r} is unknown. Use 'nuts' or 'laplace'; mle() gives maximum likelihood."
        )
    seed = chosen_seed(seed)
    with prepared(model, method) as target:
        method = method or ("laplace" if target.large else "nuts")
        return sample_posterior(model, target, seed, method, settings, starts)


def sample_posterior(
    model: Model,
    target: Target,
    seed: int,
    method: str,
    settings: Settings,
    starts: int | None = None,
    weights: np.ndarray | None = None,
) -> Posterior:
    """The posterior of a target. If that weighs the people otherwise than the model does, `weights` says how."""
    rng, symmetry = np.random.default_rng(seed), Symmetry(target.graph, target.classes)
    modes = find_modes(model, target, 1.0, rng, starts)
    approximation = Approximation(target, modes, symmetry)
    notes = [f"Some modes were set aside because {mode.flaw}." for mode in modes if mode.flaw][:1]
    draws = None
    if method == "laplace":
        draws, why = laplace(target, approximation, symmetry, settings, rng)
        notes.append(
            f"Importance sampling corrected the Laplace approximation: {why}."
            if draws
            else f"The Laplace approximation failed, so NUTS was used: {why}."
        )
    if draws is None:
        draws, method = sample(target, approximation, symmetry, settings, rng), "nuts"
    nearest = approximation.nearest(draws.points.reshape(-1, target.size))
    mode_shares = np.sort(np.bincount(nearest) / len(nearest))[::-1]
    order = symmetry.sort(
        model.class_order({name: value.mean(axis=(0, 1)) for name, value in draws.values.items()})
    )
    draws = draws.renumbered(symmetry, order)
    if model.weighted:
        draws = widened(draws, model.weights if weights is None else weights)
        notes.append(
            "The draws were stretched to the sandwich covariance, to allow for the sampling weights."
        )
    return pkgutil.resolve_name(model.results["fit"])(model, draws, seed, method, mode_shares, notes)
