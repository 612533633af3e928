"""Fits of growth mixtures with one outcome."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgmm.errors import ModelError
from bayesgmm.models.base import whole_number
from bayesgmm.models.mixture import GrowthMixture
from bayesgmm.models.rows import Rows
from bayesgmm.results import predictive
from bayesgmm.results.checks import PredictiveChecks
from bayesgmm.results.followup import FollowUp
from bayesgmm.results.latent_classes import ClassEstimate, ClassFit, ClassPosterior
from bayesgmm.results.outputs import MixtureOutputs

if TYPE_CHECKING:
    import xarray as xr


class MixtureFit(FollowUp, MixtureOutputs, ClassFit):
    """What both kinds of growth-mixture fit offer."""

    model: GrowthMixture

    def trajectories(
        self, times: Sequence[float] | np.ndarray | None = None, at: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        """Each class's expected outcome over time, with 95% intervals.

        Parameters
        ----------
        times : sequence of float, optional
            By default the waves, or an even grid if people have their own visit times.
        at : dict, optional
            Covariate values. Others are held at their mean or commonest level; all appear as columns.
        """
        return self.curves_of(self.model.structure, times, at)

    def dropout_probabilities(self, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """By class and wave, the chance that someone still in the study drops out, with 95% intervals.

        `at` sets ``previous`` and other covariates, as in `trajectories`.
        """
        if not self.model.structure.dropout:
            raise ModelError("This needs a dropout model, such as model.update(dropout='~ previous').")
        return self.curves_of(self.model.structure.dropout, None, at)

    def predictive_checks(self, draws: int = 400, seed: int | None = None) -> PredictiveChecks:
        """Compare zeros, dispersion, skewness and within-person correlation with data simulated from the fit.

        A posterior simulates from its draws, and a maximum-likelihood fit from its estimate.
        """
        return self.checks_of(self.model.structure, draws, seed)

    def row_scores(self) -> pd.DataFrame:
        """For each row and class, the slope of the person's log-density in that row's linear predictor."""
        model = self.model
        scores = Rows(model.structure, model.panel).scores(self.parameters)
        return model.panel.frame[[model.subject, model.time]].assign(
            **{f"s{k + 1}": s for k, s in enumerate(scores)}
        )


class MixtureEstimate(MixtureFit, ClassEstimate):
    """A growth mixture fitted by maximum likelihood."""

    model: GrowthMixture


class MixturePosterior(MixtureFit, ClassPosterior):
    """A growth mixture's posterior."""

    model: GrowthMixture

    def posterior_predictive(self, draws: int = 200, seed: int | None = None) -> "xr.DataTree":
        """Outcomes simulated for new people with the same visits, from evenly spaced draws, for ArviZ."""
        count = whole_number("draws", draws, 1, len(self.flat_points))
        values = self.target.report(self.spaced(count))
        return predictive.predictive(
            self.model,
            self.model.simulation(self.completions),
            "posterior",
            values,
            np.random.default_rng(seed),
        )
