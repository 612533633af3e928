"""Fitting each of several numbers of classes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bayesgmm.errors import ModelError
from bayesgmm.inference.search import SAME, Mode, Search
from bayesgmm.inference.target import Target
from bayesgmm.inference.tasks import Executor, run_each
from bayesgmm.models.base import whole_number
from bayesgmm.models.mixture import MAX_CLASSES, GrowthMixture
from bayesgmm.results import fitting
from bayesgmm.results.estimate import Estimate
from bayesgmm.results.posterior import Posterior
from bayesgmm.selection.compare import require_mixture, with_priors_of
from bayesgmm.selection.sweep import ClassSweep


def with_classes(model: GrowthMixture, classes: int) -> GrowthMixture:
    """The model with another number of classes, all alike in their terms."""
    require_mixture(model)
    for name, plain in {"orders": "None", "membership": "'~ x'"}.items():
        if not isinstance(model.arguments[name], str | None):
            raise ModelError(
                f"{name}={model.arguments[name]!r} is written for {model.classes} classes. "
                f"Choose their number first, with model.update({name}={plain})."
            )
    reference = min(model.arguments["reference"], classes)
    if classes == model.classes:
        return model
    return with_priors_of(model, model.update(classes=classes, reference=reference, priors=None))


def select_classes(
    model: GrowthMixture,
    classes: Iterable[int] = range(1, 7),
    *,
    method: str = "ml",
    seed: int | None = None,
    starts: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> ClassSweep:
    """Fit each number of classes, keep every fit, and recommend one.

    Parameters
    ----------
    classes : iterable of int
        The numbers to try, such as ``range(1, 7)``.
    method : {"ml", "nuts", "laplace"}
        Maximum likelihood, or posteriors as from ``model.fit(method=...)``, which add WAIC and LOO.
    seed, starts, progress : optional
        As in ``model.fit``.
    executor : optional
        A Dask ``Client`` or other executor. By default the fits share the local cores.
    """
    fit_one = fitting.fitter(method)
    counts = (
        sorted({whole_number("classes", k, 1, MAX_CLASSES) for k in classes})
        if isinstance(classes, Iterable)
        else []
    )
    if not counts:
        raise ModelError(f"classes={classes!r} must list the numbers to try, such as range(1, 7).")
    with_classes(model, counts[0])
    seed = fitting.chosen_seed(seed)
    models = {k: _attempt(with_classes, model, k) for k in counts}
    usable = [each for each in reversed(models.values()) if not isinstance(each, str)]
    fits: dict[int, Any] = models | _estimates(usable, seed, starts, progress, executor)
    if method != "ml":

        def posterior(each: GrowthMixture) -> Posterior | str:
            return _attempt(fit_one, each, seed, starts)

        for each, fit in zip(
            usable, run_each(posterior, usable, "Posteriors", progress, executor), strict=True
        ):
            if isinstance(fit, Posterior) and isinstance(fits[each.classes], Estimate):
                fit.mle = fits[each.classes]
            fits[each.classes] = fit
    for k, fit in fits.items():
        if not isinstance(fit, str) and isinstance(error := _attempt(fit.diagnose), str):
            fits[k] = error
    failures = {k: fits.pop(k) for k in counts if isinstance(fits[k], str)}
    if not fits:
        raise ModelError(f"No fit succeeded. With {counts[0]}: {failures[counts[0]]}")
    return ClassSweep(fits, failures)


def _attempt[T](step: Callable[..., T], *arguments: object) -> T | str:
    """A step's result or its error, so that one failure loses no other fit."""
    try:
        return step(*arguments)
    except Exception as error:
        return str(error) if isinstance(error, ModelError) else repr(error)


def _estimates(
    models: Sequence[GrowthMixture],
    seed: int,
    starts: int | None,
    progress: bool | None,
    executor: Executor | None,
) -> dict[int, Estimate | str]:
    """Search each model on its own, side by side; then try starts grown from the next smaller fit."""

    def search(pair: tuple[GrowthMixture, Target | str]) -> list[Mode] | str:
        model, target = pair
        return (
            target
            if isinstance(target, str)
            else _attempt(fitting.find_modes, model, target, 0.0, np.random.default_rng(seed), starts)
        )

    pairs = [
        (model, _attempt(lambda each: Target(fitting.without_priors(each).problem()), model))
        for model in models
    ]
    found, smaller = run_each(search, pairs, "Fitting", progress, executor), None
    fits: dict[int, Estimate | str] = {}
    for (model, target), modes in zip(pairs[::-1], found[::-1], strict=True):
        fit = modes if isinstance(modes, str) else _attempt(fitting.estimate, model, target, modes, seed)
        if smaller and isinstance(fit, Estimate):
            fit = _attempt(_grown, fit, smaller)
        fits[model.classes], smaller = fit, fit if isinstance(fit, Estimate) else smaller
    return fits


def _grown(fit: Estimate, smaller: Estimate) -> Estimate:
    """The fit, or a better one that splits a class of the smaller fit. It is never below that one."""
    search = Search(fit.target, fit.model.degenerate, 0.0, np.random.default_rng([fit.seed, 1]))
    search.modes = list(fit.modes)
    if not fit.target.large:
        search.grow(smaller.target, smaller.point, 4 * smaller.target.classes)
    if search.modes[0].value < smaller.modes[0].value + SAME:
        copies = np.append(
            np.ones(smaller.target.classes - 1, int), fit.target.classes - smaller.target.classes + 1
        )
        search.follow(fit.target.by_pattern(np.repeat(smaller.probabilities / copies, copies, axis=1)))
    return fitting.estimate(
        fit.model, fit.target, fitting.in_order(fit.model, fit.target, search.finish()), fit.seed
    )
