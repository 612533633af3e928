"""A model tree: growing one, and what users do with it."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bayesgmm.errors import ModelError
from bayesgmm.inference.sampler import Settings
from bayesgmm.inference.target import Target
from bayesgmm.models.base import whole_number
from bayesgmm.models.mixture import GrowthMixture
from bayesgmm.models.sem.model import SEM
from bayesgmm.results.fit import show
from bayesgmm.results.fitting import chosen_seed, without_priors
from bayesgmm.results.sem import improper
from bayesgmm.trees import leaves, resampling, text
from bayesgmm.trees.fitter import Group
from bayesgmm.trees.grower import Grower, Options, fit_root, share
from bayesgmm.trees.nodes import Node
from bayesgmm.trees.parameters import Names
from bayesgmm.trees.predictors import Predictor, TreeModel, read_predictors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayesgmm.data.files.atomic import PathLike

_SPLIT_COLUMNS = (
    "depth variable condition cut n n_yes n_no missing evidence p_value likelihood_ratio delta_bic"
)


def grow_tree(
    model: TreeModel,
    predictors: Iterable[str],
    *,
    rule: str = "bayes_factor",
    focus: Names = None,
    local_invariance: Names = None,
    global_invariance: Names = None,
    min_leaf: int | None = None,
    max_depth: int | None = None,
    alpha: float = 0.05,
    honest: float | bool = False,
    seed: int | None = None,
) -> "Tree":
    """Divide people by observed predictors into groups whose parameters differ.

    Parameters
    ----------
    model : SEM, MixedResponse or GrowthMixture
        The model of each leaf.
    predictors : list of str
        Columns of the model's data, with one value per person. Numbers and ordered categories are cut in
        their order; text and other categories into any two sets. Gaps are allowed.
    rule : {"bayes_factor", "score_test", "bic", "likelihood_ratio", "cit"}
        How splits are chosen and stopped. The default averages the Bayes factor over cuts, and calibrates it
        by permutation.
    focus : list of str, optional
        Only differences in these parameters count. The others are free to differ.
    local_invariance : list of str, optional
        A split is rejected if these differ between its sides, at the 5% level.
    global_invariance : list of str, optional
        These stay at their root estimates.
    min_leaf : int, optional
        The fewest people in a leaf. By default 2.5 for each parameter, and at least 20.
    max_depth : int, optional
        The most splits on the way to a leaf.
    alpha : float
        The chance of splitting a node in which nothing differs. With 1, growth never stops for lack of evidence.
    honest : bool or float
        Keep this share of the people (True for half) from the choice of splits, and estimate from them alone.
    seed : int, optional
        Repeats the result. Without one, a seed is drawn and kept as ``tree.seed``.

    Examples
    --------
    >>> print(grow_tree(SEM("f =~ x1 + x2 + x3", data), ["sex", "age"], seed=1))  # doctest: +SKIP
    """
    seed, read = chosen_seed(seed), read_predictors(model, predictors)
    options = Options(rule, focus, local_invariance, global_invariance, min_leaf, max_depth, alpha).checked()
    held = 0.5 if honest is True else share("honest", honest) if honest else 0.0
    rng = np.random.default_rng(seed)
    grower = Grower(model, read, options, *fit_root(model, options, rng))
    choosing, estimating = _parts(grower, held, seed)
    with threadpool_limits(1, "blas"):
        [root] = grower.grow(grower.fit([choosing]) if held else [grower.root], [rng], search=True)
        if held:
            grower.estimate_honestly(root, estimating, rng)
    return Tree(grower, root, held, seed)


def _parts(grower: Grower, honest: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The people who choose the splits, and those who give the estimates."""
    return (
        grower.sample(1 - honest, np.random.default_rng([seed, 1])) if honest else (grower.root.people,) * 2
    )


class Tree:
    """A grown tree. Its leaves are numbered from 1, yes before no.

    Attributes
    ----------
    model : Model
        The model of each leaf.
    root : Node
        The tree as plain data.
    seed : int
        The seed that repeats it.
    pruning : DataFrame or None
        After `prune`, the cross-validated deviance of each subtree.
    """

    def __init__(self, grower: Grower, root: Node, honest: float, seed: int) -> None:
        self.grower, self.root, self.honest, self.seed = grower, root, honest, seed
        self.model, self.predictors = grower.model, grower.predictors
        self.pruning: pd.DataFrame | None = None

    @property
    def splits(self) -> pd.DataFrame:
        """A row per split, root first.

        ``condition`` says who answers yes, and ``missing`` where people without the variable go. ``evidence``
        is the rule's statistic, and ``p_value`` allows for the search. A negative ``delta_bic`` favours the split.
        """
        rows = []
        for node, path in self.root.walk():
            if split := node.split:
                predictor = self.predictors[split.variable]
                cut = split.cut if predictor.levels is None else np.nan
                sizes = [each.n for each in (node, *node.children)]
                rule = [
                    predictor.name,
                    split.condition(self.predictors),
                    cut,
                    *sizes,
                    "yes" if split.missing_yes else "no",
                ]
                evidence = [
                    node.chosen.evidence,
                    np.exp(node.chosen.log_p),
                    split.likelihood_ratio,
                    split.delta_bic,
                ]
                rows.append([len(path), *rule, *evidence])
        return pd.DataFrame(rows, columns=_SPLIT_COLUMNS.split())

    @property
    def candidates(self) -> pd.DataFrame:
        """The evidence for each predictor at each node that was searched, best first, root first."""
        rows = [
            [
                len(path),
                self._rule(path),
                self.predictors[each.variable].name,
                each.evidence,
                np.exp(each.log_p),
                each.verdict,
            ]
            for node, path in self.root.walk()
            for each in node.candidates
        ]
        return pd.DataFrame(rows, columns=["depth", "node", "variable", "evidence", "p_value", "verdict"])

    def _rule(self, path: Sequence[tuple[Node, bool]]) -> str:
        parts = [text.answer(parent, yes, self.predictors) for parent, yes in path]
        return (
            " and ".join(
                f"({part})" if len(parts) > 1 and part.endswith(" or missing") else part for part in parts
            )
            or "everyone"
        )

    @cached_property
    def groups(self) -> dict[int, Group]:
        """By leaf, the people who give its estimates and their fit. A leaf that has none is left out."""
        people = _parts(self.grower, self.honest, self.seed)[1]
        reached = [(node, own) for node, own in self.root.members(self.grower.x, people) if not node.split]
        return {
            leaf: Group(self.grower.fitter, own, np.array(node.point), node.loglik)
            for leaf, (node, own) in enumerate(reached, 1)
            if node.point
        }

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """Leaves by parameters."""
        values = [leaves.estimates(copy(group)) for group in self.groups.values()]
        table = pd.DataFrame(values, list(self.groups), self.grower.parameters.names)
        return table.reindex(pd.RangeIndex(1, len(self.root.leaves) + 1, name="leaf"))

    @property
    def leaves(self) -> pd.DataFrame:
        """A row per leaf: ``n``, the estimates, the ``rule`` that leads to it, and why it ``stopped``."""
        found = [(node, path) for node, path in self.root.walk() if not node.split]
        sizes = {"n": [node.n for node, _ in found]} | (
            {"n_fitted": [node.n_fitted for node, _ in found]} if self.honest else {}
        )
        words = {
            "rule": [self._rule(path) for _, path in found],
            "stopped": [node.stopped for node, _ in found],
        }
        estimates = self.estimates.rename(columns={name: f"{name} (estimate)" for name in (*sizes, *words)})
        return pd.DataFrame(sizes, estimates.index).join(estimates).assign(**words)

    def summary(self) -> pd.DataFrame:
        """Each leaf's parameters with 95% Wald intervals. Unless the tree is honest, they ignore the search."""
        tables = {
            leaf: leaves.GroupEstimate(copy(group)).parameter_table() for leaf, group in self.groups.items()
        }
        return pd.concat(tables, names=["leaf"])

    def _invariant_model(self) -> TreeModel:
        fitter, names = self.grower.fitter, self.grower.parameters.names
        return leaves.with_invariance(
            self.model, {names[n]: float(v) for n, v in zip(fitter.fixed, fitter.fixed_at, strict=True)}
        )

    def posteriors(self, seed: int | None = None, *, method: str = "nuts", **settings: Any) -> pd.DataFrame:
        """Each leaf's posterior summary, under the model's priors. The options are those of ``fit()``."""
        if method not in ("nuts", "laplace"):
            raise ModelError(f"method={method!r} is unknown. Use 'nuts' or 'laplace'.")
        model, seed = self._invariant_model(), self.seed if seed is None else chosen_seed(seed)
        model = model.update(positive=True) if isinstance(model, SEM) else model
        with threadpool_limits(1, "blas"):
            tables = {
                leaf: leaves.posterior_table(model, group, seed, method, Settings(**settings))
                for leaf, group in self.groups.items()
            }
        return pd.concat(tables, names=["leaf"])

    def leaf_model(self, leaf: int) -> TreeModel:
        """The model of one leaf's people, whose ``fit()`` has draws, plots and all else that a fit has."""
        if leaf not in self.groups:
            raise ModelError(f"leaf={leaf!r} is no leaf with estimates. Use one of {list(self.groups)}.")
        return leaves.own_model(self._invariant_model(), self.groups[leaf].people)

    def leaf_of(self, data: pd.DataFrame | None = None) -> pd.Series:
        """Each person's leaf, from the predictors alone. Long data give one entry per id, and others one per row."""
        x, index = self.grower.encoded(data, self.root.variables)
        return pd.Series(self.root.route(x) + 1, index, name="leaf")

    def predict(self, data: pd.DataFrame | None = None) -> pd.DataFrame:
        """Each person's leaf and its estimates."""
        leaf = self.leaf_of(data)
        return self.estimates.loc[leaf].reset_index().set_axis(leaf.index)

    def prune(self, folds: int = 10, seed: int | None = None, *, progress: bool | None = None) -> "Tree":
        """The smallest subtree whose cross-validated deviance is within one standard error of the best."""
        people = _parts(self.grower, self.honest, self.seed)[0]
        folds, rng = whole_number("folds", folds, 2, min(len(people), 1000)), self._rng(seed)
        table = resampling.cross_validate(self.grower, self.root, people, folds, rng, progress)
        root = resampling.pruned(self.root, table["penalty"][table["chosen"]].item())[0]
        tree = Tree(self.grower, root, self.honest, self.seed)
        tree.pruning = table
        return tree

    def stability(
        self,
        resamples: int = 100,
        seed: int | None = None,
        *,
        fraction: float = 0.632,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Grow the tree again on random shares of the people.

        Returns
        -------
        DataFrame
            By predictor, the share of those trees that have it at the ``root`` and ``anywhere``, and quantiles of
            its highest cut.
        """
        resamples, fraction = whole_number("resamples", resamples, 1, 100_000), share("fraction", fraction)
        return resampling.stability(self.grower, self.root, resamples, fraction, self._rng(seed), progress)

    def _rng(self, seed: int | None) -> np.random.Generator:
        return np.random.default_rng([self.seed if seed is None else chosen_seed(seed), 2])

    def plot(self, parameters: Names = None) -> "Figure":
        """Draw the tree. Leaves of growth models show curves; others, or on request, show some parameters."""
        from bayesgmm.reporting.trees import plot_tree

        return plot_tree(self, parameters)

    def save(self, path: "PathLike", keep: Sequence[str] = ()) -> None:
        """Write one netCDF file for `bayesgmm.load`. It holds the columns that the tree uses, and those in `keep`."""
        from bayesgmm.storage import save

        save(
            self,
            path,
            [*([keep] if isinstance(keep, str) else keep), *(each.name for each in self.predictors)],
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything but the model, as plain lists, text and numbers."""
        return {
            "options": asdict(self.grower.options),
            "predictors": [asdict(each) for each in self.predictors],
            "point": self.grower.root.point.tolist(),
            "loglik": self.grower.root.loglik,
            "root": asdict(self.root),
            "honest": self.honest,
            "seed": self.seed,
            "pruning": None if self.pruning is None else self.pruning.replace(np.inf, None).to_dict("list"),
        }

    @classmethod
    def from_dict(cls, state: Mapping[str, Any], model: TreeModel) -> "Tree":
        """The tree that `to_dict` described, given its model."""
        predictors = [Predictor(**each) for each in state["predictors"]]
        target = Target(without_priors(model).problem())
        grower = Grower(
            model, predictors, Options(**state["options"]), target, np.array(state["point"]), state["loglik"]
        )
        tree = cls(grower, Node.from_dict(state["root"]), state["honest"], state["seed"])
        if state["pruning"]:
            tree.pruning = (
                pd.DataFrame(state["pruning"]).astype({"penalty": float}).fillna({"penalty": np.inf})
            )
        return tree

    @property
    def notes(self) -> list[str]:
        """What a reader should know of the estimates."""
        bare = ", ".join(str(leaf) for leaf in self.estimates.index if leaf not in self.groups)
        notes = [f"These leaves have too few people for honest estimates: {bare}."] if bare else []
        if isinstance(self.model, SEM):
            for leaf in self.groups:
                if flaw := improper(self.model, self.estimates.loc[leaf, self.model.table.names].to_numpy()):
                    notes.append(
                        f"Leaf {leaf} has {flaw}. SEM(..., positive=True) or posteriors() avoids that."
                    )
        elif isinstance(self.model, GrowthMixture) and self.model.classes > 1:
            notes.append("Each leaf's classes are numbered as those of its parent that they resemble.")
        return notes

    def __repr__(self) -> str:
        count = len(self.root.leaves)
        estimates = self.estimates.rename(index="leaf {}".format).rename_axis(None)
        source = (
            f"Honest estimates, from {self.root.n_fitted:,} people who did not choose the splits"
            if self.honest
            else "Estimates"
        )
        return "\n".join(
            [
                self.model.describe(),
                f"Tree with {count} lea{'ves' if count > 1 else 'f'} ({self.grower.describe()}; seed {self.seed})\n",
                *text.outline(self.root, self.predictors, self.grower.rule.evidence),
                f"\n{source}\n{show(estimates.T if count <= 10 else estimates)}",
                *(f"Note: {note}" for note in self.notes),
            ]
        )
