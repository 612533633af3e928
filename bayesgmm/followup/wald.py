"""Intervals and tests from an estimate and its covariance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from bayesgmm.families.base import Support
from bayesgmm.inference.target import jacobian
from bayesgmm.results.estimate import LINKS

Z = float(ndtri(0.975))
#: From the parameters to a vector.
type Function = Callable[[np.ndarray], np.ndarray]


def bounds(support: Support) -> np.ndarray:
    """The least and greatest values."""
    return LINKS[support][1](np.array([-np.inf, np.inf]))


class Contrast(NamedTuple):
    """Quantities that a hypothesis sets to zero, and their covariance."""

    estimate: np.ndarray
    covariance: np.ndarray

    def statistic(self) -> float:
        """Wald's chi-square."""
        if not (np.isfinite(self.covariance).all() and self.covariance.any()):
            return np.nan
        return float(self.estimate @ np.linalg.pinv(self.covariance, hermitian=True) @ self.estimate)


def wald_tests(contrasts: Mapping[str, Contrast]) -> pd.DataFrame:
    """A row for each hypothesis."""
    rows = [(contrast.statistic(), len(contrast.estimate)) for contrast in contrasts.values()]
    table = pd.DataFrame(rows, pd.Index(list(contrasts), name="term"), ["statistic", "df"])
    return table.assign(p_value=chdtrc(table["df"], table["statistic"]))


@dataclass(frozen=True)
class Solution:
    """An estimate, its covariance, and as columns the directions that the data do not fix."""

    point: np.ndarray
    covariance: np.ndarray
    flat: np.ndarray

    def _slopes(self, function: Function) -> np.ndarray:
        """Parameters by quantities; NaN for a quantity that runs off along a flat direction."""
        slopes = jacobian(lambda points: np.array([function(u).ravel() for u in points]), self.point)
        return np.where(np.linalg.norm(self.flat.T @ slopes, axis=0) < 0.01, slopes, np.nan)

    def contrast(self, function: Function) -> Contrast:
        """Some quantities with their joint covariance, by the delta method."""
        slopes = self._slopes(function)
        return Contrast(function(self.point).ravel(), slopes.T @ self.covariance @ slopes)

    def _se(self, function: Function, unit: float | np.ndarray = 1.0) -> np.ndarray:
        slopes = self._slopes(function) * unit
        return np.sqrt(((self.covariance @ slopes) * slopes).sum(axis=0).clip(0))

    def describe(
        self, function: Function, support: Support = "real", unit: float | np.ndarray = 1.0
    ) -> pd.DataFrame:
        """Estimates with 95% intervals, for a function of order one that `unit` scales.

        Intervals are symmetric on the scale without bounds, except so near a bound that they would explode.
        """
        (link, back), estimate = LINKS[support], function(self.point).ravel() * unit
        with np.errstate(all="ignore"):
            se = self._se(function, unit)
            linked = se if support == "real" else self._se(lambda u: link(function(u)))
            low, high = bounds(support)
            on_bound = (np.isnan(linked) & (estimate >= low) & (estimate <= high)) | (se == 0)
            se, signs = np.where(on_bound, np.nan, se), np.array([[-Z], [Z]])
            plain = (estimate + signs * se).clip(low, high)
            lower, upper = np.where((linked < 1) & ~on_bound, back(link(estimate) + signs * linked), plain)
        return pd.DataFrame({"estimate": estimate, "se": se, "lower": lower, "upper": upper})
