"""A mixture row by row, from parameters in the user's units: checking them, and simulating."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesgmm.data.completions import Completions
from bayesgmm.data.panel import Panel
from bayesgmm.errors import ModelError
from bayesgmm.models.assembly import Assembly
from bayesgmm.models.dropout import Dropout
from bayesgmm.models.graph import Graph
from bayesgmm.models.membership import Membership
from bayesgmm.models.outcome_rows import OutcomeRows, Values
from bayesgmm.models.structure import Structure

_DERIVED = ("share", "trajectory", "zero_share")


def checked_values(membership: Membership, graph: Graph, given: Mapping[str, Any]) -> Values:
    """Parameters given by name, in the shapes that results report them."""
    values = {name: np.asarray(value, dtype=float) for name, value in given.items()}
    for name in values.keys() - graph.reported.keys():
        raise ModelError(f"This model has no parameter {name!r}. Its parameters are {list(graph.reported)}.")
    for name, value in values.items():
        labels = graph.labels(name)
        shape = tuple(map(len, labels.values()))
        low, high = {"positive": (0, np.inf), "unit": (0, 1), "correlation": (-1, 1)}.get(
            graph.reported[name].support, (-np.inf, np.inf)
        )
        if graph.reported[name].in_summary and (
            value.shape != shape or not ((value >= low) & (value <= high)).all()
        ):
            raise ModelError(
                f"{name}={value.tolist()} must have the shape {shape} of {labels}, in [{low}, {high}]."
            )
    if "share" in values and "membership" not in values and not membership.design.variables:
        log_share = np.log(values["share"].clip(1e-300))
        values["membership"] = (log_share[membership.others] - log_share[membership.reference - 1])[:, None]
    for name in [name for name in values if name.endswith("zero_share")]:
        share = values[name].clip(1e-300, 1 - 1e-16)
        values.setdefault(name.removesuffix("share") + "coef", np.log(share / (1 - share))[..., None])
    for name in graph.reported.keys() - values.keys():
        if name.split(".")[-1] not in _DERIVED:
            raise ModelError(f"The parameters lack {name!r}, with dimensions {graph.labels(name)}. Add it.")
    return values


class Simulated(NamedTuple):
    """A class for each person, from 0; and by outcome, the positions of its rows in the panel and their values."""

    classes: np.ndarray
    rows: list[np.ndarray]
    outcomes: list[np.ndarray]


class Simulation:
    """Draws new classes, outcomes and dropout for a panel's people.

    Missing covariates are drawn afresh each time: from `completions` if given, else from their regression on
    the known ones.
    """

    def __init__(self, assembly: Assembly, panel: Panel, completions: Completions | None = None) -> None:
        self.assembly, self.panel = assembly, panel
        self._completer = assembly.gaps.completer if assembly.gaps and panel.gaps else None
        if self._completer:
            self._completions = completions or self._completer.complete(self._completer.codes(panel.people))
        self._parts = {part: self._rows(part, panel) for part in assembly.parts if part.scored}
        self._covariates = None if self._completer else assembly.membership.design.matrix(panel.people)

    def _rows(self, part: Any, panel: Panel) -> tuple[OutcomeRows, np.ndarray, np.ndarray]:
        own, people = part.rows(panel)
        return OutcomeRows(part, own), people, panel.frame.index.get_indexer(own.frame.index)

    def __call__(self, values: Values, rng: np.random.Generator) -> Simulated:
        assembly, panel, covariates = self.assembly, self.panel, self._covariates
        if self._completer:
            everyone, codes = np.arange(len(panel.ids)), self._completions.codes[self._completions.draw(rng)]
            panel = panel.completed(everyone, self._completer.frame(panel.people, everyone, codes))
        if covariates is None:
            covariates = assembly.membership.design.matrix(panel.people)
        cumulative = class_probabilities(assembly.membership, values, covariates).cumsum(axis=1)
        result = Simulated((rng.random((len(cumulative), 1)) > cumulative[:, :-1]).sum(axis=1), [], [])
        for part, kept in self._parts.items():
            rows, people, place = self._rows(part, panel) if part in assembly.dependent else kept
            own = part.class_of(result.classes[people])
            y = rows.draw(part.own(values), own, rng) if len(people) else np.empty(0)
            for dropout in (each for each in assembly.parts if isinstance(each, Dropout)):
                stays = dropout.stays(values, panel.with_outcome(y), result.classes, rng)
                place, y = place[stays], y[stays]
            result.rows.append(place)
            result.outcomes.append(y)
        return result


def class_probabilities(membership: Membership, values: Values, covariates: np.ndarray) -> np.ndarray:
    """People by classes, before their outcomes are seen."""
    if membership.classes == 1:
        return np.ones((len(covariates), 1))
    return membership.probabilities(values["membership"], covariates)


class Rows(OutcomeRows):
    """The rows of a growth mixture with one outcome."""

    structure: Structure

    @cached_property
    def covariates(self) -> np.ndarray:
        """The membership design."""
        return self.structure.membership.design.matrix(self.panel.people)

    def class_probabilities(self, values: Values) -> np.ndarray:
        """People by classes, before their outcomes are seen."""
        return class_probabilities(self.structure.membership, values, self.covariates)

    @cached_property
    def _simulation(self) -> Simulation:
        if self.structure.dropout:
            raise ModelError(
                "This simulates new outcomes at the same visits, but under dropout= the visits are themselves "
                "an outcome. Use model.update(dropout=None)."
            )
        return Simulation(self.structure.assembly, self.panel)

    def simulate(self, values: Values, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A class for each person, from 0, and an outcome for each row."""
        simulated = self._simulation(values, rng)
        return simulated.classes, simulated.outcomes[0]
