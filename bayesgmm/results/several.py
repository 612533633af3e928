"""Fits of mixtures with several outcomes."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgmm.errors import ModelError
from bayesgmm.models.graph import CLASS
from bayesgmm.models.outcome import Outcome
from bayesgmm.models.several import SeveralOutcomes
from bayesgmm.results import classification
from bayesgmm.results.checks import PredictiveChecks
from bayesgmm.results.followup import FollowUp
from bayesgmm.results.latent_classes import ClassEstimate, ClassFit, ClassPosterior
from bayesgmm.results.outputs import ClassOutputs

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class OutcomeFit:
    """One outcome of a fit with several: its classes, curves and checks."""

    def __init__(self, fit: "SeveralFit", part: Outcome) -> None:
        self._fit, self.part, self.name = fit, part, part.panel.roles.outcome
        #: The model's classes by this outcome's.
        self.merge = fit.model.merge(part)

    @property
    def probabilities(self) -> np.ndarray:
        """People by this outcome's classes, in the order of ``model.ids``, given all the outcomes."""
        return self._fit.probabilities @ self.merge

    @property
    def shares(self) -> pd.Series:
        """Each class's share of the population."""
        index = pd.RangeIndex(1, self.part.classes + 1, name=CLASS)
        return pd.Series(self._fit.parameters["share"] @ self.merge, index, name="share")

    def membership(self) -> pd.DataFrame:
        """Each person's probabilities of this outcome's classes, indexed by id."""
        return self._fit.model.by_id(classification.membership_table(self.probabilities))

    def classification(self) -> pd.DataFrame:
        """How well people are classified on this outcome; see `MixtureFit.classification`."""
        return classification.classification_table(self.probabilities, self.shares, self._fit.model.weights)

    def trajectories(
        self, times: Sequence[float] | np.ndarray | None = None, at: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        """Each class's expected outcome over time, with 95% intervals; see `MixtureFit.trajectories`."""
        return self._fit.curves_of(self.part, times, at)

    def predictive_checks(self, draws: int = 400, seed: int | None = None) -> PredictiveChecks:
        """Compare features of this outcome with simulated ones; see `MixtureFit.predictive_checks`."""
        return self._fit.checks_of(self.part, draws, seed)

    def plot_trajectories(self, at: Mapping[str, Any] | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the class curves with 95% bands over the observed means."""
        from bayesgmm.reporting.curves import plot_trajectories

        fit, part = self._fit, self.part
        panel, people = part.rows(fit.model.panel)
        model = SimpleNamespace(
            structure=part,
            panel=panel,
            family=part.family,
            weights=fit.model.weights[people],
            time=fit.model.time,
            outcome=self.name,
        )
        alone: Any = SimpleNamespace(
            model=model,
            probabilities=self.probabilities[people],
            shares=self.shares,
            trajectories=self.trajectories,
            interval=fit.interval,
        )
        return plot_trajectories(alone, at, ax)

    def __repr__(self) -> str:
        return f"The classes of {self.name!r}\n{self.classification().round(3)}"


class SeveralFit(FollowUp, ClassOutputs, ClassFit):
    """What fits with several outcomes offer."""

    model: SeveralOutcomes

    def outcome(self, name: str) -> OutcomeFit:
        """One outcome's shares, memberships, curves, checks and plot."""
        return OutcomeFit(self, self.model.part(name))

    def _views(self, at: Mapping[str, Any] | None = None) -> list[tuple[OutcomeFit, dict[str, Any]]]:
        """Each outcome, with the entries of `at` that it depends on."""
        at, held = dict(at or {}), sorted({name for part in self.model.parts for name in part.held})
        for unknown in at.keys() - held:
            raise ModelError(f"at= names {unknown!r}, but the curves depend only on {held} and time.")
        return [
            (OutcomeFit(self, part), {k: at[k] for k in at if k in part.held}) for part in self.model.parts
        ]

    def trajectories(
        self, times: Sequence[float] | np.ndarray | None = None, at: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        """By outcome and class, the expected values over time, with 95% intervals; see `MixtureFit.trajectories`."""
        tables = {view.name: view.trajectories(times, own) for view, own in self._views(at)}
        return pd.concat(tables, names=["outcome"]).reset_index("outcome").reset_index(drop=True)

    def plot_trajectories(
        self, at: Mapping[str, Any] | None = None, figure: "Figure | None" = None
    ) -> "Figure":
        """Draw a panel of class curves for each outcome."""
        from bayesgmm.reporting.canvas import panels

        figure, grid = panels(len(self.model.parts), figure, 3.4)
        for ax, (view, own) in zip(grid, self._views(at), strict=True):
            view.plot_trajectories(own, ax).set_title(
                view.part.conditions(own), loc="left", fontsize=8, parse_math=False
            )
        figure.suptitle(f"Bands: 95% {self.interval} intervals. Points: observed means.", fontsize=9)
        return figure


class MultiEstimate(SeveralFit, ClassEstimate):
    """A multi-trajectory model fitted by maximum likelihood."""

    model: SeveralOutcomes


class MultiPosterior(SeveralFit, ClassPosterior):
    """A multi-trajectory model's posterior."""

    model: SeveralOutcomes
