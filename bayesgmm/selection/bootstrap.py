"""The parametric bootstrap likelihood-ratio test (McLachlan 1987)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from bayesgmm.data.panel import Panel
from bayesgmm.errors import ModelError
from bayesgmm.inference.search import Search
from bayesgmm.inference.target import Target
from bayesgmm.inference.tasks import Executor, run_each, start_processes
from bayesgmm.models.base import whole_number
from bayesgmm.models.mixture import GrowthMixture
from bayesgmm.models.rows import Rows
from bayesgmm.results.fitting import chosen_seed, without_priors
from bayesgmm.results.mixture import MixtureEstimate, MixtureFit
from bayesgmm.selection.classes import select_classes
from bayesgmm.selection.compare import mixture_estimate, require_mixture

_SPLITS = 24  # starts for each replicate
_PILOTS = 8
_SMALL = 40_000  # the cost of a problem whose fits leave cores idle in threads
_DECISIVE, _CLOSE = 0.15, 6.0


@dataclass(frozen=True, repr=False)
class BootstrapTest:
    """A test of `classes` against one fewer.

    Attributes
    ----------
    statistic : float
        Twice the gain in log-likelihood.
    replicates : ndarray
        The same in data simulated from the smaller fit; NaN where a replicate could not be fitted.
    """

    classes: int
    statistic: float
    replicates: np.ndarray
    seed: int

    @property
    def p_value(self) -> float:
        """The share of replicates, the data among them, that gain as much. A failed one counts as doing so."""
        return float((1 + np.sum(~(self.replicates < self.statistic))) / (1 + len(self.replicates)))

    def __repr__(self) -> str:
        failed = np.isnan(self.replicates).sum()
        return (
            f"Bootstrap test of {self.classes} classes against {self.classes - 1}: 2 log LR = {self.statistic:.2f}, "
            f"p = {self.p_value:.3f} ({len(self.replicates)} replicates{f', {failed} failed' if failed else ''}; "
            f"95% gain less than {np.nanquantile(self.replicates, 0.95):.2f}; seed {self.seed})"
        )


def bootstrap_test(
    model: GrowthMixture | MixtureFit,
    replicates: int = 200,
    *,
    seed: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> BootstrapTest:
    """Test a model's number of classes against one fewer, on data simulated from that smaller fit.

    A small p-value says that the smaller model is wrong. A wrong family has that effect as well as a missing class.
    """
    larger = without_priors(require_mixture(model.model if isinstance(model, MixtureFit) else model, 2))
    replicates = whole_number("replicates", replicates, 19, 100_000)
    seed = chosen_seed(seed)
    classes = larger.classes
    if larger.weighted:
        raise ModelError(
            "Simulated data cannot mimic a weighted sample. Compare weighted fits by WAIC or LOO."
        )
    if executor is None and replicates >= 100 and larger.problem().cost < _SMALL:
        start_processes(__name__)
    sweep = select_classes(larger, [classes - 1, classes], seed=seed, progress=False)
    for error in sweep.failures.values():
        raise ModelError(error)
    null, alternative = map(mixture_estimate, sweep.fits.values())
    # Both fits of a replicate integrate random effects by one rule, so that its error cancels.
    nodes = max(fit.model.arguments["nodes"] or 0 for fit in (null, alternative))
    models = [fit.model.update(nodes=nodes) if nodes else fit.model for fit in (null, alternative)]
    with threadpool_limits(1, "blas"):
        replicate = _Replicates(models, null, seed)
    gains = np.array(run_each(replicate, range(replicates), "Bootstrap", progress, executor))
    test = BootstrapTest(classes, 2 * (alternative.modes[0].value - null.modes[0].value), gains, seed)
    # The data had the full search. Where that could change the verdict, so do the replicates that come close.
    if test.p_value < _DECISIVE:
        close = np.flatnonzero((gains < test.statistic) & (gains > test.statistic - _CLOSE)).tolist()
        gains[close] = run_each(
            partial(replicate, thorough=True), close, "Searching further", progress, executor
        )
    return test


class _Replicates:
    """The gain of the larger model over the smaller, in numbered data sets simulated from the smaller fit."""

    def __init__(self, models: Sequence[GrowthMixture], null: MixtureEstimate, seed: int) -> None:
        self.models, self.seed, self.panel = models, seed, models[1].panel
        self.rows = Rows(null.model.structure, self.panel)
        self.truth, self.start = null.parameters, null.flat_points
        rng = np.random.default_rng([seed, 0, 1])
        if not models[1].structure.residual and not self.panel.gaps:
            self.panel = replace(self.panel, room=self._room(rng))
        pairs = zip(models, self._targets(rng), strict=True)
        self.searches = [Search(target, model.degenerate, 0.0, rng) for model, target in pairs]

        def prepare(search: Search) -> None:
            """Compile and find the starting place once, and not in every worker."""
            search.climb(search.pooled[None])
            search.features(search.pooled)

        run_each(prepare, self.searches, "Preparing", False)

    def _simulated(self, rng: np.random.Generator) -> Panel:
        return self.panel.with_outcome(self.rows.simulate(self.truth, rng)[1])

    def _room(self, rng: np.random.Generator) -> tuple[int, int]:
        """Numbers of cells and patterns that hardly any replicate exceeds."""
        model, found = self.models[1], np.zeros((_PILOTS, 2))
        for row in found:
            problem = model.assembly.problem(self._simulated(rng), model.weights)
            counts = problem.arrays.get("counts")
            row[:] = 0 if counts is None else counts.any(axis=1).sum(), problem.pattern.max() + 1
        cells, patterns = np.mean(found, axis=0) + 3.5 * np.std(found, axis=0, ddof=1)
        return int(cells), min(int(patterns), len(model.ids))

    def _targets(self, rng: np.random.Generator) -> list[Target]:
        panel = self._simulated(rng)
        return [Target(each.assembly.problem(panel, each.weights)) for each in self.models]

    def __call__(self, number: int, thorough: bool = False) -> float:
        rng = np.random.default_rng([self.seed, number])
        small, large = (
            each.on(target, rng) for each, target in zip(self.searches, self._targets(rng), strict=True)
        )
        small.climb(self.start)
        try:
            base = small.finish()[0]
            large.grow(small.target, base.point, _SPLITS)
            if thorough:
                return max(2 * (large.run()[0].value - small.run()[0].value), 0.0)
            return max(2 * (large.finish()[0].value - base.value), 0.0)
        except ModelError:
            return np.nan
