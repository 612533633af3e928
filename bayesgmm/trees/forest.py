"""A forest of model trees: importance, partial dependence and proximities."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgmm.data.formula import require_columns
from bayesgmm.errors import DataError
from bayesgmm.inference.tasks import Executor, run_each
from bayesgmm.models.base import whole_number
from bayesgmm.results.fit import show
from bayesgmm.results.fitting import chosen_seed
from bayesgmm.trees import leaves
from bayesgmm.trees.fitter import Group
from bayesgmm.trees.grower import Grower, Options, fit_root, share
from bayesgmm.trees.parameters import Names, split_space, unit_rows
from bayesgmm.trees.predictors import TreeModel, read_predictors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PROXIMITY = 20_000
_AVERAGED = 2000  # people over whom partial dependence averages


def grow_forest(
    model: TreeModel,
    predictors: Iterable[str],
    trees: int = 100,
    seed: int | None = None,
    *,
    rule: str = "bayes_factor",
    focus: Names = None,
    local_invariance: Names = None,
    global_invariance: Names = None,
    min_leaf: int | None = None,
    max_depth: int | None = None,
    alpha: float = 1.0,
    tried: int | None = None,
    fraction: float = 0.632,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> "Forest":
    """Grow trees on random shares of the people (Brandmaier, Prindle, McArdle and Lindenberger 2016).

    Parameters
    ----------
    trees : int
        The number of trees.
    min_leaf : int, optional
        By default twice the square root of a tree's people, and no fewer than in `grow_tree`.
    tried : int, optional
        The predictors drawn at each node. By default a third of them, and at least two.
    fraction : float
        The share of the people that each tree draws, without replacement.
    progress : bool, optional
        Show a progress bar. By default it shows in a terminal or a notebook.
    executor : optional
        A Dask ``Client`` or other executor to grow the trees on. By default they share the local cores.

    The other arguments are those of `grow_tree`; by default, trees do not stop for lack of evidence.

    Examples
    --------
    >>> grow_forest(model, ["sex", "age", "income"], trees=200, seed=1).importance()  # doctest: +SKIP
    """
    seed, read = chosen_seed(seed), read_predictors(model, predictors)
    trees, fraction = whole_number("trees", trees, 1, 100_000), share("fraction", fraction)
    tried = max(2, round(len(read) / 3)) if tried is None else whole_number("tried", tried, 1, len(read))
    options = Options(
        rule, focus, local_invariance, global_invariance, min_leaf, max_depth, alpha, tried
    ).checked()
    grower = Grower(model, read, options, *fit_root(model, options, np.random.default_rng(seed)))
    grower.fitter.tolerance = 1e-3  # a twentieth of a standard error
    size = round(fraction * len(model.ids))
    grower.min_leaf = min_leaf or max(grower.min_leaf, math.isqrt(4 * size))
    if size < 2 * grower.min_leaf or size == len(model.ids):
        raise DataError(
            f"Each tree would have {size:,} of the {len(model.ids):,} people, which must make two leaves of "
            f"{grower.min_leaf} and leave some out. Change min_leaf or fraction."
        )
    return Forest(grower, trees, fraction, seed, progress, executor)


class Forest:
    """A grown forest.

    Attributes
    ----------
    model : Model
        The model of each leaf.
    trees : list of Node
        The roots of its trees.
    seed : int
        The seed that repeats it.
    """

    def __init__(
        self,
        grower: Grower,
        trees: int,
        fraction: float,
        seed: int,
        progress: bool | None,
        executor: Executor | None,
    ) -> None:
        self.grower = grower
        self.model = grower.model
        self.fraction = fraction
        self.seed = seed
        self._progress = progress
        self.names = [each.name for each in grower.predictors]
        self.trees = grower.grow_samples(lambda tree: self._bag(tree)[::2], range(trees), progress, executor)
        self._importances: dict[bytes, pd.DataFrame] = {}

    def _bag(self, tree: int) -> tuple[np.ndarray, np.ndarray, np.random.Generator]:
        """A tree's people, those out of its bag, and its random numbers."""
        rng = np.random.default_rng([self.seed, tree, 3])
        return *self.grower.sample(self.fraction, rng), rng

    def importance(self, focus: Names = None, repeats: int = 3) -> pd.DataFrame:
        """How much worse people out of a tree's bag are fitted when a predictor is permuted, best first.

        Parameters
        ----------
        focus : list of str, optional
            Only these parameters come from the leaf that the permutation leads to. By default those of the
            forest's own focus; ``[]`` means all.
        repeats : int
            Permutations for each tree and predictor.

        Returns
        -------
        DataFrame
            ``importance`` is the rise in -2 log L per person, averaged over all trees; ``se`` its Monte Carlo
            error; and ``used`` the share of trees that split on the predictor.
        """
        grower, repeats = self.grower, whole_number("repeats", repeats, 1, 1000)
        chosen = grower.focus if focus is None else grower.parameters.find(focus, "focus")
        if (key := np.append(chosen, repeats).tobytes()) not in self._importances:
            projection = self._projection(chosen)
            rises = run_each(
                lambda n: self._rises(n, projection, repeats),
                range(len(self.trees)),
                "Importance",
                self._progress,
            )
            by_tree = pd.DataFrame(rises, columns=pd.Index(self.names, name="predictor"))
            used = np.bincount([v for tree in self.trees for v in tree.variables], minlength=len(self.names))
            table = pd.DataFrame(
                {"importance": by_tree.mean(), "se": by_tree.sem(), "used": used / len(self.trees)}
            )
            self._importances[key] = table.sort_values("importance", ascending=False, kind="stable")
        return self._importances[key].copy()

    def _projection(self, chosen: np.ndarray) -> np.ndarray | None:
        """The part of a step in working coordinates that moves the chosen parameters and, where possible, no others."""
        if not len(chosen):
            return None
        root = self.grower.root
        slopes = unit_rows(root.slopes)
        moving, still = split_space(slopes[chosen], root.space)
        others = np.delete(slopes, np.append(chosen, self.grower.parameters.derived), axis=0)
        return (moving - still @ np.linalg.pinv(others @ still) @ others @ moving) @ moving.T

    def _rises(self, number: int, projection: np.ndarray | None, repeats: int) -> np.ndarray:
        """One tree's importances."""
        tree, (_, people, rng), fitter = self.trees[number], self._bag(number), self.grower.fitter
        x, points = self.grower.x[:, people], np.array([leaf.point for leaf in tree.leaves])
        own, reached = tree.route(x), []
        for variable in tree.variables:
            kept = x[variable].copy()
            for _ in range(repeats):
                x[variable] = rng.permutation(kept)
                reached.append(tree.route(x))
            x[variable] = kept
        other = np.array([own, *reached])
        if projection is not None:
            pairs, other = np.unique(own * len(points) + other, return_inverse=True)
            points = self._blend(points[pairs // len(points)], points[pairs % len(points)], projection)
        logliks, rises = fitter.logliks(points, other, people), np.zeros(len(self.names))
        falls = (
            np.average(logliks[0] - logliks[1:], 1, self.model.weights[people]) if reached else np.zeros(0)
        )
        rises[tree.variables] = 2 * falls.reshape(-1, repeats).mean(axis=1)
        return rises

    def _blend(self, own: np.ndarray, other: np.ndarray, projection: np.ndarray) -> np.ndarray:
        """Points with the focus parameters of another leaf, or as near them as is a possible model."""
        steps, target = (other - own) @ projection.T, self.grower.fitter.target
        doubtful = np.arange(len(own))
        while len(doubtful):
            chunks = target.pointwise_chunks(own[doubtful] + 1.25 * steps[doubtful])
            doubtful = doubtful[
                np.concatenate([np.isnan(chunk.loglik).any(axis=1) for chunk in chunks])
                & steps[doubtful].any(axis=1)
            ]
            steps[doubtful] /= 2
        return own + steps

    @cached_property
    def _estimates(self) -> list[np.ndarray]:
        """For each tree, leaves by parameters."""
        fitter, tables = self.grower.fitter, []
        for number, tree in enumerate(self.trees):
            reached = [
                (node, own)
                for node, own in tree.members(self.grower.x, self._bag(number)[0])
                if not node.split
            ]
            tables.append(
                np.array(
                    [
                        leaves.estimates(Group(fitter, own, np.array(node.point), node.loglik))
                        for node, own in reached
                    ]
                )
            )
        return tables

    def _average(self, x: np.ndarray) -> np.ndarray:
        """People by parameters: the mean over the trees that have an estimate."""
        total, count = np.zeros((2, x.shape[1], len(self.grower.parameters.names)))
        for tree, estimates in zip(self.trees, self._estimates, strict=True):
            own = estimates[tree.route(x)]
            total, count = total + np.nan_to_num(own), count + ~np.isnan(own)
        return total / np.where(count > 0, count, np.nan)

    def predict(self, data: pd.DataFrame | None = None) -> pd.DataFrame:
        """Each person's parameters: the estimates of their leaves, averaged over the trees."""
        x, index = self.grower.encoded(data, range(len(self.names)))
        return pd.DataFrame(self._average(x), index, self.grower.parameters.names)

    def partial_dependence(
        self, predictor: str, parameters: Names = None, values: Sequence[Any] | None = None
    ) -> pd.DataFrame:
        """The average parameters if everyone had one value of a predictor: values by parameters.

        `values` are by default its levels, or up to 20 of its quantiles.
        """
        require_columns([predictor], self.names, "partial_dependence")
        grower, variable = self.grower, self.names.index(predictor)
        read, column = grower.predictors[variable], grower.x[variable]
        if values is None:
            seen = np.unique(column[~np.isnan(column)])
            if read.levels is None and len(seen) > 20:
                seen = np.unique(np.nanquantile(column, np.linspace(0.025, 0.975, 20), method="nearest"))
            values = seen.tolist() if read.levels is None else [read.levels[int(code)] for code in seen]
        people = grower.sample(min(1.0, _AVERAGED / len(column)), np.random.default_rng(self.seed))[0]
        x, rows = grower.x[:, people], []
        for code in read.encode(pd.DataFrame({predictor: list(values)})):
            x[variable] = code
            own, weights = self._average(x), self.model.weights[people]
            with np.errstate(invalid="ignore"):
                rows.append(weights @ np.nan_to_num(own) / (weights @ ~np.isnan(own)))
        table = pd.DataFrame(rows, pd.Index(list(values), name=predictor), grower.parameters.names)
        return (
            table if parameters is None else table.iloc[:, grower.parameters.find(parameters, "parameters")]
        )

    def proximity(self, data: pd.DataFrame | None = None) -> pd.DataFrame:
        """People by people: the share of trees in which two fall in the same leaf."""
        x, index = self.grower.encoded(data, range(len(self.names)))
        if len(index) > MAX_PROXIMITY:
            raise DataError(
                f"Proximities of {len(index):,} people are too many; the limit is {MAX_PROXIMITY:,}. Pass a sample as data=."
            )
        together = np.zeros((len(index),) * 2, np.float32)
        for tree in self.trees:
            place = tree.route(x)
            together += place[:, None] == place
        together /= len(self.trees)
        return pd.DataFrame(together, index, index, copy=False)

    def plot_importance(self, focus: Names = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the importance of the leading predictors."""
        from bayesgmm.reporting.trees import plot_importance

        return plot_importance(self, focus, ax)

    def plot_partial_dependence(self, predictor: str, parameters: Names = None) -> "Figure":
        """Draw how some parameters depend on a predictor."""
        from bayesgmm.reporting.trees import plot_partial_dependence

        return plot_partial_dependence(self, predictor, parameters)

    def __repr__(self) -> str:
        size = np.mean([len(tree.leaves) for tree in self.trees])
        return (
            f"{self.model.describe()}\nForest of {len(self.trees):,} trees with {size:.1f} leaves on average "
            f"({self.grower.describe()}; seed {self.seed})\n\n"
            f"Importance: the rise in out-of-bag -2 log L per person\n{show(self.importance().head(30))}"
        )
