"""Outcomes, class probabilities and missing covariates, put together as a graph for any panel."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from cachetools import LRUCache

from bayesgmm.data.panel import Panel
from bayesgmm.data.patterns import distinct_rows, pad, padded_size
from bayesgmm.families.base import Tensor
from bayesgmm.families.special import log_sum
from bayesgmm.models.gaps import Gaps
from bayesgmm.models.graph import Graph, Problem, class_dims, total
from bayesgmm.models.membership import Membership
from bayesgmm.models.outcome import Outcome
from bayesgmm.models.priors import Priors

type Arrays = dict[str, np.ndarray]
_building = threading.Lock()  # replicates on several threads share their graphs


class Assembly:
    """Parts that are independent given a person's class and covariates.

    A lone outcome shares its patterns with the membership model. Otherwise each part has patterns of its own,
    and an index gathers them into the model's. Both are free of loops over people.
    """

    def __init__(
        self, panel: Panel, parts: Sequence[Outcome], membership: Membership, priors: Priors
    ) -> None:
        self.parts, self.membership, self.classes = list(parts), membership, membership.classes
        designs = [
            d for part in parts for d in (*part.formulas, *([part.random.design] if part.random else []))
        ]
        self.gaps = Gaps(panel, membership.design, designs, priors) if panel.gaps else None
        #: The parts that change with the value of a missing covariate.
        self.dependent = [part for part in parts if set(part.columns) & set(panel.gaps)]
        self._graphs: LRUCache[Any, Graph] = LRUCache(16)

    def problem(
        self, panel: Panel, weights: np.ndarray, *, fresh: bool = False, blank: bool = False
    ) -> Problem:
        """The graph and arrays for a panel. Panels with one layout share a graph unless `fresh`.

        If `blank`, only the panel's person-level covariates are read.
        """
        lone = len(self.parts) == 1 and not self.gaps and not blank
        arrays, pattern = self._lone(panel) if lone else self._joined(panel, blank)
        size = padded_size(max(int(pattern.max()) + 1, panel.room[1])) if lone else len(arrays["weight"])
        arrays["weight"] = np.bincount(pattern, weights, size)
        layout = tuple((name, _fixed_lengths(name, array)) for name, array in arrays.items())
        with _building:
            graph = None if fresh else self._graphs.get(layout)
            graph = graph or self._build(arrays)
            if not fresh:
                self._graphs[layout] = graph
        return Problem(graph, self.classes, arrays, pattern, arrays["weight"])

    def _lone(self, panel: Panel) -> tuple[Arrays, np.ndarray]:
        covariates = self.membership.design.working(panel.people)
        arrays, first, pattern = self.parts[0].prepare(panel, distinct_rows(covariates.T)[1])
        arrays["covariates"] = _columns(covariates, pad(first, repeat=True, least=panel.room[1]))
        return arrays, pattern

    def _joined(self, panel: Panel, blank: bool) -> tuple[Arrays, np.ndarray]:
        people, dependent = panel.people, [] if blank else self.dependent
        prepared = {
            part: _prepared(part, None if blank else panel, len(people))
            for part in self.parts
            if part not in dependent
        }
        keys = [*(people[name] for name in panel.roles.by_person), *(index for _, index in prepared.values())]
        first, pattern = distinct_rows([np.arange(len(people))] if dependent else keys)
        if self.gaps:
            spread = self.gaps.spread(people.iloc[first], panel.counts if dependent else 1)
            arrays, covariates = dict(spread.arrays), spread.covariates
            first, pattern = first[spread.source], spread.place[pattern]
        else:
            first = pad(first, repeat=True)
            arrays, covariates = {}, people.iloc[first]
        for part, (own, index) in prepared.items():
            arrays |= own | {f"{part.prefix}by_pattern": index[first]}
        if dependent:
            completed = panel.completed(first[spread.owner], covariates)
            for part in dependent:
                own, index = _prepared(part, completed, len(covariates))
                arrays |= own | {f"{part.prefix}by_completion": index}
        arrays["covariates"] = _columns(self.membership.design.working(covariates), slice(None))
        return arrays | {"weight": np.zeros(len(first))}, pattern

    def _build(self, arrays: Arrays) -> Graph:
        graph = Graph()
        weight = graph.data("weight", arrays["weight"])
        log_share = self.membership.build(graph, graph.data("covariates", arrays["covariates"]))
        # The shares come first in every table, but with gaps they need the likelihood.
        graph.reported["share"] = None  # type: ignore[assignment]
        terms = {part: self._term(graph, part, arrays) for part in self.parts}
        if self.gaps:
            weight = self._integrate(graph, self.gaps, arrays, log_share, terms)
        else:
            graph.log_share, graph.within = log_share, total(term for term, _ in terms.values())
            if not all(part.scored for part in terms):
                graph.scored = log_sum(log_share + total(terms[part][0] for part in terms if part.scored))
        share = (pt.exp(log_share) * weight).sum(axis=1) / weight.sum()
        graph.report("share", share, class_dims(self.classes), "unit", free=self.classes > 1)
        return graph

    def _term(self, graph: Graph, part: Outcome, arrays: Arrays) -> tuple[Tensor, bool]:
        """A part's log-likelihood, and whether its columns are completions rather than the model's patterns."""
        before, others = set(graph.free), tuple(p.prefix for p in self.parts if p.prefix and p is not part)
        own = {k: v for k, v in arrays.items() if k.startswith(part.prefix) and not k.startswith(others)}
        within = part.build(graph, own)
        if not part.scored:
            graph.unscored |= graph.free.keys() - before
        for name in own.keys() & {f"{part.prefix}by_pattern", f"{part.prefix}by_completion"}:
            within = pt.concatenate([np.zeros((self.classes, 1)), within], axis=1)[:, graph.inputs[name]]
        return within, f"{part.prefix}by_completion" in own

    def _integrate(
        self,
        graph: Graph,
        gaps: Gaps,
        arrays: Arrays,
        log_share: Tensor,
        terms: Mapping[Outcome, tuple[Tensor, bool]],
    ) -> Tensor:
        """Set the graph's likelihood, summed over completions. Returns each one's weight, given all the data."""
        log_chance, blocks = gaps.build(graph, arrays)
        before, owner = log_chance + log_share, graph.inputs["gaps_owner"]
        by_class = blocks(before, self.classes)
        known = log_sum(by_class)

        def sums(parts: Sequence[Outcome]) -> tuple[Tensor, Tensor, Tensor]:
            inner, outer = ([terms[p][0] for p in parts if terms[p][1] == side] for side in (True, False))
            each, rest = total([before, *inner]), total(outer) if outer else pt.zeros_like(by_class)
            return each, rest, (blocks(each, self.classes) if inner else by_class) + rest

        each, rest, joint = sums(self.parts)
        graph.log_share = by_class - known
        graph.within = joint - graph.log_share
        graph.scored = log_sum(sums([part for part in self.parts if part.scored])[2]) - known
        # Who lacks a covariate may depend on the outcomes, so those too must say what it was.
        chance = pt.exp(each + blocks.log_weight + (rest - log_sum(joint))[:, owner]).sum(axis=0)
        return chance * graph.inputs["weight"][owner]


def _prepared(part: Outcome, panel: Panel | None, people: int) -> tuple[Arrays, np.ndarray]:
    """A part's arrays, and each person's pattern in them counted from one; zero for those who have no rows."""
    own, who = part.rows(panel) if panel else (part.panel, np.zeros(0, int))
    if not len(who):
        own = part.panel.filled().take(np.zeros(1, int))
    arrays, _, pattern = part.prepare(own, np.zeros(len(own.ids), int))
    index = np.zeros(people, int)
    index[who] = pattern[: len(who)] + 1
    return {part.prefix + name: value for name, value in arrays.items()}, index


def _columns(covariates: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """The membership design, terms by rows. An intercept alone is kept once."""
    return np.ascontiguousarray((covariates[:1] if covariates.shape[1] == 1 else covariates[rows]).T)


def _fixed_lengths(name: str, array: np.ndarray) -> tuple[int, ...]:
    """What a graph assumes of an input's shape."""
    if name.startswith("gaps_block"):
        return array.shape
    return (len(array) * name.endswith(("present", "lookup")), *(length == 1 for length in array.shape))
