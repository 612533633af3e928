"""Continuous and categorical responses taken jointly: the general location model."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesgmm.data.formula import require_columns
from bayesgmm.data.panel import require_frame
from bayesgmm.errors import DataError, ModelError
from bayesgmm.families.base import Tensor, Tensors
from bayesgmm.models.base import Model
from bayesgmm.models.graph import Graph, Problem
from bayesgmm.models.priors import POSITIVE, REAL, Prior, Priors
from bayesgmm.models.sem.cases import Cases, numbers, refuse_constant
from bayesgmm.models.sem.incomplete import Blocks, constant, shared_graph, whitening
from bayesgmm.models.sem.parameters import correlation_matrix, partial_correlations
from bayesgmm.models.sem.saturated import refuse_collinear

MAX_STATES, MAX_PARAMETERS = 200, 2000
_IMPOSSIBLE = -1e30  # the log probability of a state that contradicts a person's responses


class MixedResponse(Model):
    """The general location model (Olkin and Tate 1961), as Dine, Larocque and Bellavance (2009) use it in trees.

    The categorical responses are crossed into one multinomial state. Given the state, the continuous
    responses are normal, with their own means and one covariance for all states. Gaps are integrated out.

    Parameters
    ----------
    responses : sequence of str
        The columns to model.
    data : DataFrame
        One row per person. Its index gives the ids.
    categorical : sequence of str, optional
        Which responses are categorical. By default: text, categories, booleans, and numbers with two values.
    priors : dict, optional
        `Prior` objects by the names that ``print(model.priors)`` shows. They are for standardised responses.

    Attributes
    ----------
    states : DataFrame
        The combinations of the categorical responses that occur.
    y, codes, possible : ndarray
        For each person, the standardised continuous responses, the levels of the categorical ones (-1 for a
        gap), and the states that agree with those.

    Examples
    --------
    >>> print(MixedResponse(["glucose", "bmi", "diabetic"], data).mle())  # doctest: +SKIP
    """

    def __init__(
        self,
        responses: Sequence[str],
        data: pd.DataFrame,
        *,
        categorical: Sequence[str] | None = None,
        priors: Mapping[str, Prior] | None = None,
    ) -> None:
        data = require_frame(data).copy(deep=False)
        self.arguments = {name: value for name, value in locals().items() if name != "self"}
        self.data, self.priors = data, Priors(priors)
        self._classify(responses, categorical)
        y, factors = numbers(data, self.continuous), [pd.Categorical(data[name]) for name in self.categorical]
        codes = np.array([factor.codes for factor in factors], int).reshape(len(factors), len(data)).T
        nothing = np.isnan(y).all(axis=1) & (codes < 0).all(axis=1)
        self.cases = Cases.choose(data, np.hstack([y, codes]), {"people with no response": nothing})
        self.ids = self.cases.ids
        self.left_out = self.cases.left_out
        self.weights = np.ones(len(self.cases.ids))
        self._raw, self.codes = y[self.cases.rows], codes[self.cases.rows]
        refuse_constant(self._raw, self.continuous)
        refuse_collinear(self._raw, self.continuous)
        self._centre, self._scale = np.nanmean(self._raw, axis=0), np.nanstd(self._raw, axis=0)
        self.y = (self._raw - self._centre) / self._scale
        self._find_states(factors)
        self._declare()

    def _classify(self, responses: Sequence[str], categorical: Sequence[str] | None) -> None:
        self.responses = list(dict.fromkeys([responses] if isinstance(responses, str) else responses))
        if not self.responses:
            raise ModelError("responses is empty. Name the columns to model, such as ['income', 'employed'].")
        require_columns(self.responses, self.data.columns, "responses")
        if categorical is None:
            columns = {name: self.data[name].infer_objects() for name in self.responses}
            categorical = [
                name
                for name, column in columns.items()
                if column.dtype.kind not in "iufmM" or column.nunique() == 2
            ]
        chosen = [categorical] if isinstance(categorical, str) else list(categorical)
        for name in set(chosen) - set(self.responses):
            raise ModelError(
                f"categorical names {name!r}, which is not among the responses {self.responses}."
            )
        self.categorical = [name for name in self.responses if name in chosen]
        self.continuous = [name for name in self.responses if name not in chosen]

    def _find_states(self, factors: list[pd.Categorical]) -> None:
        kinds, kind = np.unique(self.codes, axis=0, return_inverse=True)
        states, size = kinds[(kinds >= 0).all(axis=1)], len(self.continuous)
        for name, levels in zip(self.categorical, states.T, strict=True):
            if len(set(levels)) < 2:
                raise DataError(
                    f"Column {name!r} has fewer than two values among complete rows. Take it out."
                )
        if len(states) > MAX_STATES or (len(states) + (size + 1) / 2) * size > MAX_PARAMETERS:
            raise ModelError(
                f"The responses {self.categorical} make {len(states):,} states, beside {size} continuous responses. "
                f"The limits are {MAX_STATES} states and {MAX_PARAMETERS:,} parameters. Merge levels, or recode as "
                "numbers a column that was read as text."
            )
        # Someone whose known levels fit no complete row adds a state, filled in with the commonest levels.
        common = [np.bincount(column[column >= 0]).argmax() for column in self.codes.T]
        for row in kinds:
            if not ((row == states) | (row < 0)).all(axis=1).any():
                states = np.vstack([states, np.where(row < 0, common, row)])
        self.possible = ((kinds[:, None] == states) | (kinds[:, None] < 0)).all(axis=2)[kind]
        levels = {
            name: factor.categories[column]
            for name, factor, column in zip(self.categorical, factors, states.T, strict=True)
        }
        self.states = pd.DataFrame(levels, range(len(states)))
        self._labels = [
            " & ".join(f"{name}={column[s]}" for name, column in levels.items()) for s in range(len(states))
        ]

    def _declare(self) -> None:
        declare = self.priors.declare
        if len(self.states) > 1:
            declare(
                "probability", Prior("Normal", sigma=2.5), "log odds of one state against another", ["Normal"]
            )
        if self.continuous:
            declare("mean", Prior("Normal", sigma=2.5), "a state's mean of a standardised response", REAL)
            declare("sd", Prior("Gamma", alpha=2, beta=2), "its standard deviation within states", POSITIVE)
        if len(self.continuous) > 1:
            declare("correlation", Prior("LKJ", eta=1), "correlations within states", ["LKJ"])
        self.priors.refuse_unused()

    def _problem(self, people: np.ndarray | None, fresh: bool = False) -> Problem:
        people = np.arange(len(self.ids)) if people is None else people
        y = self.y[people]
        blocks = Blocks(~np.isnan(y), np.zeros(len(y), int))
        arrays = {"excluded": blocks.spread(_IMPOSSIBLE * ~self.possible[people]), "weight": blocks.weights}
        if self.continuous:
            arrays |= blocks.arrays | {"y": blocks.spread(y), "centre": self._centre, "scale": self._scale}
        structure = repr((self.continuous, self._labels, {name: vars(p) for name, p in self.priors.items()}))
        graph = self._build(arrays) if fresh else shared_graph(structure, arrays, lambda: self._build(arrays))
        return Problem(graph, 1, arrays, blocks.slot, blocks.weights)

    def _build(self, arrays: Mapping[str, np.ndarray]) -> Graph:
        graph, count = Graph(), len(self.states)
        data = {name: graph.data(name, value) for name, value in arrays.items()}
        joint = data["excluded"]
        if count > 1:
            contrasts = np.linalg.qr(np.eye(count)[:, 1:] - 1 / count)[0] / np.sqrt(2)
            logits = pt.dot(
                constant(graph, contrasts),
                graph.parameter("probability", self.priors["probability"], count - 1),
            )
            log_probability = pt.special.log_softmax(logits, axis=0)
            graph.report("probability", pt.exp(log_probability), {"state": self._labels}, "unit")
            joint = joint + log_probability[:, None]
        if self.continuous:
            joint = joint + self._density(graph, data)
        top = joint.max(axis=1)
        graph.within = (top + pt.log(pt.exp(joint - top[:, None]).sum(axis=1))).reshape((1, -1))
        graph.log_share = pt.zeros((1, 1), dtype="float64")
        return graph

    def _density(self, graph: Graph, data: Tensors) -> Tensor:
        """Blocks by states by slots: the log-density of the continuous responses, in the user's units."""
        count, size, dims = len(self.states), len(self.continuous), {"response": self.continuous}
        mean = graph.parameter("mean", self.priors["mean"], size * count).reshape((size, count))
        shown = data["centre"][:, None] + data["scale"][:, None] * mean
        graph.report(
            "mean", shown if count > 1 else shown[:, 0], dims | ({"state": self._labels} if count > 1 else {})
        )
        sd = graph.parameter("sd", self.priors["sd"], size, centre=1.0)
        graph.report("sd", sd * data["scale"], dims, "positive")
        correlation: Tensor = np.ones((1, 1))
        if size > 1:
            i, j = np.tril_indices(size, -1)
            block = np.zeros((size, size), int)
            block[i, j] = range(len(i))
            partial = partial_correlations(graph, self.priors["correlation"], len(i), [block])
            correlation, entries = correlation_matrix(graph, partial, block)
            pairs = [f"{self.continuous[b]} with {self.continuous[a]}" for a, b in zip(i, j, strict=True)]
            graph.report("correlation", entries, {"response_pair": pairs}, "correlation")
        whiten, peak = whitening(graph, (sd[:, None] * correlation * sd)[None], size)
        peak = peak - pt.dot(data["seen"], pt.log(data["scale"]))[data["block_kind"]][:, None]
        gaps = (whiten @ data["y"])[:, :, None, :] - (whiten @ mean)[:, :, :, None]
        return peak[:, None] - 0.5 * pt.sqr(gaps).sum(axis=1)

    def outcomes(self) -> tuple[str, pd.Series]:
        table = pd.DataFrame(
            np.hstack([self._raw, self.codes]), columns=[*self.continuous, *self.categorical]
        )
        measure = (
            f"probability of {sorted(self.categorical)} with a density" if self.categorical else "density"
        )
        return measure, self.cases.hashes(table)

    def degenerate(self, values: Mapping[str, np.ndarray]) -> str | None:
        if self.continuous and (share := values["sd"] / self._scale).min() < 1e-4:
            return f"{self.continuous[share.argmin()]!r} does not vary within states. Make it categorical, or drop it"
        if np.abs(values.get("correlation", 0)).max() > 1 - 1e-8:
            return "two responses correlate perfectly within states. Drop one"
        return None

    def describe(self) -> str:
        parts = [
            f"{kind} {', '.join(map(str, names))}"
            for kind, names in (("continuous", self.continuous), ("categorical", self.categorical))
            if names
        ]
        incomplete = np.isnan(self.y).any(axis=1) | (self.codes < 0).any(axis=1)
        return f"Mixed responses: {'; '.join(parts)}\n{self.cases.describe(int(incomplete.sum()))}"
