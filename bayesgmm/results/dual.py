"""Fits of dual-trajectory models: joint and conditional probabilities of two sets of classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesgmm.inference.importance import Evidence
from bayesgmm.inference.relabel import Relabelled
from bayesgmm.inference.sampler import Sample
from bayesgmm.inference.search import Mode
from bayesgmm.inference.symmetry import Symmetry
from bayesgmm.inference.target import Target
from bayesgmm.models.graph import Graph
from bayesgmm.models.several import DualTrajectory
from bayesgmm.results import classification
from bayesgmm.results.fit import Diagnosis
from bayesgmm.results.latent_classes import COLUMNS, ClassEstimate, ClassPosterior
from bayesgmm.results.several import OutcomeFit, SeveralFit


class PairSymmetry(Symmetry):
    """Renumberings of either outcome's classes, as orders of the pairs."""

    def __init__(self, graph: Graph, model: DualTrajectory) -> None:
        self.classes, self._graph, self._model = model.classes, graph, model
        self.sides = [Symmetry(_one_side(graph, model.shape, axis), model.shape[axis]) for axis in (0, 1)]
        self.count = self.sides[0].count * self.sides[1].count

    def paired(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The order of the pairs, from each outcome's."""
        return (first[..., :, None] * self._model.shape[1] + second[..., None, :]).reshape(
            *first.shape[:-1], -1
        )

    def match(self, agreement: np.ndarray) -> np.ndarray:
        """Each outcome's best order, from the agreement summed over the other's classes."""
        table = agreement.reshape(-1, *self._model.shape, *self._model.shape)
        first = self.sides[0].match(table.sum(axis=(2, 4)))
        second = self.sides[1].match(table.sum(axis=(1, 3)))
        return self.paired(first, second)

    def rising(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The order that numbers each outcome's classes by their mean."""
        means = (values[f"{part.prefix}trajectory"].mean(axis=-1) for part in self._model.parts)
        return self.paired(*(side.sort(mean) for side, mean in zip(self.sides, means, strict=True)))


def _one_side(graph: Graph, shape: tuple[int, ...], axis: int) -> Graph:
    """The graph as if only one outcome had classes, each of which owns all its pairs."""
    free = dict(graph.free)
    for name, each in free.items():
        if each.basis is not None:
            basis = np.moveaxis(each.basis.reshape(*shape, -1), axis, 0)
            free[name] = replace(each, basis=basis.reshape(shape[axis], -1, each.size))
    return replace(graph, free=free)


class DualFit(SeveralFit):
    """What both kinds of dual-trajectory fit offer. ``shares`` and ``membership()`` are of the pairs."""

    model: DualTrajectory

    @cached_property
    def _pairs(self) -> pd.MultiIndex:
        names = [f"{part.panel.roles.outcome}_class" for part in self.model.parts]
        return pd.MultiIndex.from_product([range(1, count + 1) for count in self.model.shape], names=names)

    def joint(self) -> pd.DataFrame:
        """The probability of each pair of classes, with 95% intervals. ``pair`` is its number elsewhere."""
        return self.table("share").set_axis(self._pairs).assign(pair=self.shares.index)

    def conditional(self, given: str) -> pd.DataFrame:
        """The probability of each class of the other outcome, given the class of this one, with 95% intervals."""
        merge = self.outcome(given).merge

        def quantity(points: np.ndarray) -> np.ndarray:
            share = self.target.report(points)["share"]
            return share / (share @ merge @ merge.T)

        table = self.describe(quantity, "unit").set_axis(self._pairs)
        return table if self.model.part(given) is self.model.parts[0] else table.swaplevel().sort_index()

    def marginal(self, outcome: str) -> pd.DataFrame:
        """The share of each of one outcome's classes, with 95% intervals."""
        view = self.outcome(outcome)
        table = self.describe(lambda points: self.target.report(points)["share"] @ view.merge, "unit")
        return table.set_axis(view.shares.index)

    def _membership_table(self, probabilities: np.ndarray) -> pd.DataFrame:
        own = {
            f"{view.name}_class": (probabilities @ view.merge).argmax(axis=1) + 1 for view, _ in self._views()
        }
        return super()._membership_table(probabilities).assign(**own)

    def _check_classes(self, diagnosis: Diagnosis) -> None:
        """A pair may well be empty, but neither outcome's classes should be."""
        for view, _ in self._views():
            classification.check_classes(view.probabilities, own := Diagnosis())
            diagnosis.problems += [f"For {view.name}: {text}" for text in own.problems]

    def class_sections(self) -> list[tuple[str, pd.DataFrame]]:
        views: list[OutcomeFit] = [view for view, _ in self._views()]
        sections = [
            (
                f"Classes of {view.name}, with 95% {self.interval} intervals",
                self.marginal(view.name)[COLUMNS]
                .rename(columns={"estimate": "share"})
                .join(view.classification()[["assigned", "appa", "occ"]]),
            )
            for view in views
        ]
        sections.append(("Joint probabilities", self.joint()[[*COLUMNS, "pair"]]))
        for view in views:
            sections.append(
                (
                    f"Probabilities given the class of {view.name}",
                    self.conditional(view.name)["estimate"].unstack(),
                )
            )
        return sections


class DualEstimate(DualFit, ClassEstimate):
    """A dual-trajectory model fitted by maximum likelihood."""

    model: DualTrajectory

    def __init__(self, model: DualTrajectory, target: Target, modes: Sequence[Mode], seed: int) -> None:
        super().__init__(model, target, modes, seed)
        symmetry = PairSymmetry(self.target.graph, self.model)
        self.point = symmetry.matrix(symmetry.rising(self.target.values(self.point))) @ self.point
        self.modes[0] = replace(self.modes[0], point=self.point)


class DualPosterior(DualFit, ClassPosterior):
    """A dual-trajectory model's posterior. Each outcome's classes are relabelled on their own."""

    model: DualTrajectory

    def __init__(self, model: DualTrajectory, sample: Sample, *others: Any) -> None:
        self._symmetry = symmetry = PairSymmetry(sample.target.graph, model)
        draws = Relabelled(sample.target, symmetry, sample.points[0, 0], len(sample.points))
        draws.add(sample.points)
        if not np.allclose(draws.points, sample.points):
            sample = Sample(sample.target, draws.points, draws.tally, sample.statistics)
        means = {name: value.mean(axis=(0, 1)) for name, value in sample.values.items()}
        super().__init__(model, sample.renumbered(symmetry, symmetry.rising(means)), *others)

    def log_evidence(self) -> Evidence:
        """The log marginal likelihood, over all labellings of both sets of classes."""
        one = super().log_evidence()
        result = Evidence(one + np.log(self._symmetry.count))
        result.error = one.error
        return result
