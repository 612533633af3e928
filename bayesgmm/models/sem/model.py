"""The structural equation model."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesgmm.data.formula import require_columns
from bayesgmm.data.panel import require_frame
from bayesgmm.errors import DataError, ModelError
from bayesgmm.families.base import Support, Tensor
from bayesgmm.models.base import Model
from bayesgmm.models.graph import Graph, Problem
from bayesgmm.models.priors import Prior, Priors
from bayesgmm.models.sem import parameters
from bayesgmm.models.sem.cases import Cases, numbers, refuse_constant
from bayesgmm.models.sem.incomplete import Blocks, constant, pick, shared_graph, whitening
from bayesgmm.models.sem.saturated import refuse_collinear, saturated
from bayesgmm.models.sem.starts import Starts
from bayesgmm.models.sem.syntax import fail, parse
from bayesgmm.models.sem.table import EQUALITIES, KINDS, Table

if TYPE_CHECKING:
    from bayesgmm.results.sem import SEMEstimate, SEMPosterior

MAX_VARIABLES, MAX_GROUPS, MAX_PARAMETERS = 200, 100, 2000


class SEM(Model):
    """A structural equation model for continuous variables, with means and full-information likelihood.

    What the syntax leaves unsaid follows lavaan's ``sem()``.

    Parameters
    ----------
    syntax : str
        lavaan syntax: ``=~``, ``~``, ``~~``, ``~ 1``, ``:=`` and ``==``, with labels, fixed values and ``NA*``.
    data : DataFrame
        One row per person. Its index gives the ids.
    group : str, optional
        A column of groups. They stand in the order of its categories, or else sorted.
    group_equal : sequence of str
        Kinds of parameter that all groups share, named as in lavaan: ``"loadings"``, ``"intercepts"``, ...
    group_partial : sequence of str
        Exceptions to that, such as ``"x3 ~ 1"``.
    fixed_x : bool
        Condition on the variables that only predict, leaving out people who lack one. If False, they are
        modelled too, and nobody is left out for them.
    fixed : dict, optional
        Values at which to fix parameters, by the names of ``summary()``.
    positive : bool
        Keep variances positive and correlations within one in `mle` too. `fit` always does.
    priors : dict, optional
        `Prior` objects by the names that ``print(model.priors)`` shows.

    Examples
    --------
    >>> print(SEM("visual =~ x1 + x2 + x3; verbal =~ x4 + x5 + x6", data).mle())  # doctest: +SKIP
    """

    results: ClassVar[dict[str, str]] = {
        "mle": "bayesgmm.results.sem:SEMEstimate",
        "fit": "bayesgmm.results.sem:SEMPosterior",
    }

    def __init__(
        self,
        syntax: str,
        data: pd.DataFrame,
        *,
        group: str | None = None,
        group_equal: Sequence[str] = (),
        group_partial: Sequence[str] = (),
        fixed_x: bool = True,
        fixed: Mapping[str, float] | None = None,
        positive: bool = False,
        priors: Mapping[str, Prior] | None = None,
    ) -> None:
        data = require_frame(data).copy(deep=False)
        self.arguments = {name: value for name, value in locals().items() if name != "self"}
        self.data, self.positive, self.priors = data, positive, Priors(priors)
        equal, partial = (
            [names] if isinstance(names, str) else list(names) for names in (group_equal, group_partial)
        )
        for name in set(equal) - EQUALITIES.keys():
            raise ModelError(f"group_equal={name!r} is unknown. Use any of {list(EQUALITIES)}.")
        if group is None and (equal or partial):
            raise ModelError("group_equal and group_partial need group=, the column of groups.")
        codes, groups = _groups(data, group)
        self.table = table = Table(parse(syntax), groups, equal, partial, fixed_x, fixed or {})
        self._check_variables(group)
        self._choose_people(codes, group)
        by_group = [self.values[self.group == g] for g in range(len(groups))]
        for label, values in zip(groups, by_group, strict=True):
            refuse_constant(values, self.observed, f" in the group {label!r}" * (group is not None))
        refuse_collinear(self.values, self.observed)
        self.starts = Starts(table, [saturated(values, iterations=8) for values in by_group])
        seen = [~np.isnan(values[:, : len(table.outcomes)]) * 1.0 for values in by_group]
        self.together = np.array([each.T @ each > 0 for each in seen])
        self.n_moments = self.starts.refuse_unidentified(self.together)
        self._proper = parameters.Proper(table, self.starts, self.priors)
        self.priors.refuse_unused()
        self._structure = repr((syntax, groups, equal, partial, fixed_x, fixed))

    def _check_variables(self, group: str | None) -> None:
        table = self.table
        self.observed = [*table.outcomes, *table.covariates]
        for name in self.observed:
            require_columns([name], self.data.columns, f"line {table.lines[name]} of the syntax")
            if name == group:
                fail(table.lines[name], f"{name!r} makes the groups, so it cannot also be a variable")
        for name in set(table.latent) & set(self.data.columns):
            fail(table.lines[name], f"The latent variable {name!r} is also a column of the data. Rename one")
        if len(table.variables) > MAX_VARIABLES or len(table.names) > MAX_PARAMETERS:
            raise ModelError(
                f"The model has {len(table.variables)} variables and {len(table.names):,} parameters; the limits "
                f"are {MAX_VARIABLES} and {MAX_PARAMETERS:,}. Fit its parts separately."
            )

    def _choose_people(self, codes: np.ndarray, group: str | None) -> None:
        values, size = numbers(self.data, self.observed), len(self.table.outcomes)
        gaps = np.isnan(values)
        unusable = {
            f"people with no {group}": codes < 0,
            "people with no outcome": gaps[:, :size].all(axis=1),
        }
        for name, gap in zip(self.table.covariates, gaps.T[size:], strict=True):
            unusable[f"people with no {name} (fixed_x=False keeps them)"] = gap
        self.cases = Cases.choose(self.data, np.column_stack([values, codes]), unusable)
        self.ids, self.left_out = self.cases.ids, self.cases.left_out
        self.values, self.group = values[self.cases.rows], codes[self.cases.rows]
        self.weights = np.ones(len(self.ids))

    def _problem(self, people: np.ndarray | None, fresh: bool = False) -> Problem:
        people = np.arange(len(self.ids)) if people is None else people
        y, x = np.hsplit(self.values[people], [len(self.table.outcomes)])
        blocks = Blocks(~np.isnan(y), self.group[people])
        arrays = (
            blocks.arrays
            | {"y": blocks.spread(y), "weight": blocks.weights}
            | ({"x": blocks.spread(x)} if x.size else {})
        )
        if self.positive or fresh:
            graph = self._build(arrays)
        else:
            arrays |= parameters.unbounded_arrays(self.starts)
            graph = shared_graph(self._structure, arrays, lambda: self._build(arrays))
        return Problem(graph, 1, arrays, blocks.slot, blocks.weights)

    def _build(self, arrays: Mapping[str, np.ndarray]) -> Graph:
        graph, table, size = Graph(), self.table, len(self.table.outcomes)
        data = {name: graph.data(name, value) for name, value in arrays.items()}
        theta = (
            parameters.unbounded(graph, len(table.names)) if "basis" in data else self._proper.build(graph)
        )
        entries, eye = parameters.entries(graph, table, theta), constant(graph, np.eye(len(table.variables)))
        intercept, slopes, covariance = (
            part[:, :size] for part in table.implied(entries, eye, pt.linalg.inv)
        )
        whiten, peak = whitening(graph, covariance[:, :, :size], size)
        group = data["kind_group"][data["block_kind"]]
        mean = (
            pick(intercept, group) + pick(slopes, group) @ data["x"]
            if "x" in data
            else pick(intercept, group)
        )
        graph.within = (peak - 0.5 * pt.sqr(whiten @ (data["y"] - mean)).sum(axis=1)).reshape((1, -1))
        graph.log_share = pt.zeros((1, 1), dtype="float64")
        self._report(graph, theta)
        return graph

    def _report(self, graph: Graph, theta: Tensor) -> None:
        table = self.table
        for kind in dict.fromkeys(table.kinds):
            first, count = table.kinds.index(kind), table.kinds.count(kind)
            support: Support = "positive" if kind == "variance" and self.positive else "real"
            graph.report(
                kind,
                theta[first : first + count],
                {f"{kind}_name": table.names[first : first + count]},
                support,
            )
        if table.defined:
            labelled = (row for row in table.rows if row.label)
            known = {
                row.label: theta[row.parameter] if row.parameter >= 0 else np.float64(row.value)
                for row in labelled
            }
            for name, expression in table.defined.items():
                known[name] = pt.as_tensor(expression(known, pt)).astype("float64")
            graph.report(
                "defined",
                pt.stack([known[name] for name in table.defined]),
                {"defined_name": list(table.defined)},
            )

    def theta(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Reported values as one vector in the order of ``table.names``; leading axes are kept."""
        return np.concatenate([values[kind] for kind in KINDS if kind in values], axis=-1)

    def moments(self, theta: np.ndarray, people: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """By group, the implied means and covariances of ``table.variables``, at the covariates of all or some."""
        size, rows = len(self.table.outcomes), slice(None) if people is None else people
        intercept, slopes, covariance = self.table.implied(self.table.entries(theta))
        x, group = self.values[rows, size:], self.group[rows]
        by_group = [x[group == g] if (group == g).any() else x for g in range(len(self.table.groups))]
        mean = np.array([each.mean(axis=0) for each in by_group])
        spread = np.array(
            [(each - own).T @ (each - own) / len(each) for each, own in zip(by_group, mean, strict=True)]
        )
        return intercept[..., 0] + np.matvec(slopes, mean), covariance + slopes @ spread @ slopes.mT

    def outcomes(self) -> tuple[str, pd.Series]:
        names = self.table.outcomes
        return "density", self.cases.hashes(pd.DataFrame(self.values[:, : len(names)], columns=names))

    def degenerate(self, values: Mapping[str, np.ndarray]) -> str | None:
        size = len(self.table.outcomes)
        scales = self.starts.scales[:size]
        covariance = self.table.implied(self.table.entries(self.theta(values)))[2][:, :size, :size]
        roots, axes = np.linalg.eigh(np.nan_to_num(covariance / np.outer(scales, scales)))
        group, which = np.unravel_index(np.abs(roots).argmin(), roots.shape)
        if abs(roots[group, which]) > 1e-8:
            return None
        name = self.table.outcomes[np.abs(axes[group, :, which]).argmax()]
        return f"{name!r} is predicted without error. Use more people or a simpler model"

    def fit(self, seed: int | None = None, **options: Any) -> "SEMPosterior":
        """Sample the posterior, in which variances are positive. The options are those of `Model.fit`."""
        return Model.fit(self if self.positive else self.update(positive=True), seed, **options)  # type: ignore[return-value]

    if TYPE_CHECKING:

        def mle(self, seed: int | None = None, **options: Any) -> "SEMEstimate": ...

    def describe(self) -> str:
        table, column = self.table, self.arguments["group"]
        text = f"Structural equation model: {len(self.observed)} observed and {len(table.latent)} latent variables"
        if column is not None:
            sizes = zip(table.groups, np.bincount(self.group), strict=True)
            text += f"; groups of {column}: " + ", ".join(f"{label} ({n:,})" for label, n in sizes)
        return f"{text}\n{self.cases.describe(int(np.isnan(self.values).any(axis=1).sum()))}"


def _groups(data: pd.DataFrame, group: str | None) -> tuple[np.ndarray, list[Any]]:
    """Each row's group, or -1, and the groups' labels."""
    if group is None:
        return np.zeros(len(data), int), [None]
    require_columns([group], data.columns, "group=")
    levels = pd.Categorical(data[group]).remove_unused_categories()
    if not 0 < len(levels.categories) <= MAX_GROUPS:
        raise DataError(
            f"Column {group!r} has {len(levels.categories):,} groups. Use from 1 to {MAX_GROUPS}."
        )
    return levels.codes.astype(int), levels.categories.tolist()
