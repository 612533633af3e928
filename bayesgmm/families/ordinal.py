"""Ordered categories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy.special import logit

from bayesgmm.data.codes import as_numbers
from bayesgmm.data.panel import Panel
from bayesgmm.errors import DataError, ModelError
from bayesgmm.families.base import Arrays, Cut, Extra, Family, Link, Support, Tensor, Tensors
from bayesgmm.families.special import log_add

MAX_LEVELS = 20


@dataclass(frozen=True)
class Ordinal(Family):
    """Ordered categories with cumulative logits (McCullagh 1980).

    The log odds of lying above the j-th level are the curve less ``cut<j>``, and the first cut is zero.
    Trajectories are expected values of the levels, with labels counted 1, 2 and so on.

    Parameters
    ----------
    levels : sequence, optional
        The levels from lowest to highest. By default, the numbers or ordered categories that occur.
    by_class : bool
        Give each class its own cuts.
    """

    levels: Sequence[Any] | None = None
    by_class: bool = False
    name = "ordinal"
    predictor = "log odds of lying above the lowest level"
    checks = ("floor", "ceiling", "dispersion")

    def __post_init__(self) -> None:
        if self.levels is None:
            return
        levels = tuple(pd.Index(self.levels).tolist()) if np.ndim(self.levels) == 1 else ()
        object.__setattr__(self, "levels", levels)
        if not 2 <= len(set(levels)) == len(levels) <= MAX_LEVELS or (np.diff(self.scores) <= 0).any():
            raise ModelError(f"levels= must list 2 to {MAX_LEVELS} distinct levels, from lowest to highest.")

    @property
    def scores(self) -> np.ndarray:
        """The number that stands for each level."""
        levels = self.levels or ()
        numeric = all(isinstance(level, Real) for level in levels)
        return np.array(levels, float) if numeric else np.arange(1.0, len(levels) + 1)

    @property
    def support(self) -> Support:
        return "positive" if self.scores[0] >= 0 else "real"

    def _labels(self, outcome: pd.Series) -> Sequence[Any] | None:
        """The levels, where the column holds labels."""
        if pd.api.types.is_numeric_dtype(outcome) or all(
            isinstance(v, Real) for v in outcome.dropna().unique()
        ):
            return None
        if self.levels:
            return self.levels
        if isinstance(outcome.dtype, pd.CategoricalDtype) and outcome.cat.ordered:
            return outcome.cat.remove_unused_categories().cat.categories.tolist()
        raise DataError(
            f"Column {outcome.name!r} holds labels, such as {outcome.dropna().iloc[0]!r}, whose order is "
            "unknown. List them from lowest to highest: Ordinal(levels=['never', 'sometimes', 'often'])."
        )

    def _numbers(self, outcome: pd.Series) -> pd.Series:
        """The codes behind a file's value labels, unless the labels were given as the levels."""
        return outcome if self.levels and isinstance(self.levels[0], str) else as_numbers(outcome)

    def coded(self, outcome: pd.Series) -> pd.Series:
        outcome = self._numbers(outcome)
        if (labels := self._labels(outcome)) is None or all(isinstance(label, Real) for label in labels):
            return outcome
        codes = pd.Index(labels).get_indexer(outcome)
        for label in outcome[(codes < 0) & outcome.notna()]:
            raise DataError(f"Column {outcome.name!r} has the level {label!r}. Use one of {list(labels)}.")
        return pd.Series(np.where(codes < 0, np.nan, codes + 1), outcome.index, name=outcome.name)

    def settled(self, panel: Panel, outcome: pd.Series) -> "Ordinal":
        levels = self.levels or self._labels(self._numbers(outcome)) or np.unique(panel.y).tolist()
        if len(levels) > MAX_LEVELS:
            raise DataError(
                f"Column {outcome.name!r} has {len(levels)} levels; an ordinal outcome may have {MAX_LEVELS}. "
                "Merge some, or use the censored normal family."
            )
        family = replace(self, levels=levels)
        family.check(panel)
        for unseen in np.flatnonzero(~np.isin(family.scores, panel.y)).tolist():
            raise DataError(
                f"No row used has the level {levels[unseen]!r} of {outcome.name!r}. Leave it out of levels=."
            )
        return family

    def check(self, panel: Panel) -> None:
        remedy = f"The levels are {list(self.levels or ())}: correct it or leave it empty."
        panel.refuse(~np.isin(panel.y, self.scores), panel.roles.outcome, remedy)

    def _marginal_cuts(self, panel: Panel) -> np.ndarray:
        return logit([np.mean(panel.y <= score) for score in self.scores[:-1]])

    def link(self, panel: Panel) -> Link:
        return Link(-float(self._marginal_cuts(panel)[0]), 1.5 + 0.5 * (len(self.scores) > 2))

    def extras(self, panel: Panel) -> list[Extra]:
        # Cuts lie further apart within classes than they do for everyone together.
        gaps = 1.5 * np.diff(self._marginal_cuts(panel))
        return [
            Cut(f"cut{j}", f"cut{j - 1}" if j > 2 else None, float(gap), self.by_class)
            for j, gap in enumerate(gaps, 2)
        ]

    def _cuts(self, extra: Tensors) -> list[Any]:
        return [np.float64(0), *(extra[f"cut{j}"] for j in range(2, len(self.scores)))]

    def _around(self, y: Tensor, extra: Tensors) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The cuts below and above each outcome, and whether it has them. At the ends one stands for both."""
        below = above = pt.zeros((), dtype="float64")
        for score, higher, cut in zip(self.scores, self.scores[1:], self._cuts(extra), strict=False):
            below, above = pt.switch(pt.ge(y, higher), cut, below), pt.switch(pt.ge(y, score), cut, above)
        return below, above, pt.gt(y, self.scores[0]), pt.lt(y, self.scores[-1])

    def logp(self, y: Tensor, eta: Tensor, extra: Tensors) -> Tensor:
        below, above, has_below, has_above = self._around(y, extra)
        between = pt.log(pt.switch(has_below & has_above, 1e-300 - pt.expm1(below - above), 1.0))
        return between - has_below * log_add(below - eta, 0.0) - has_above * log_add(eta - above, 0.0)

    def mean(self, eta: Tensor, extra: Tensors) -> Tensor:
        steps = zip(np.diff(self.scores), self._cuts(extra), strict=True)
        return sum((step * pt.sigmoid(eta - cut) for step, cut in steps), self.scores[0])

    def slopes(self, y: Tensor, eta: Tensor, extra: Tensors) -> tuple[Tensor, Tensor]:
        below, above, has_below, has_above = self._around(y, extra)
        up, down = has_below * pt.sigmoid(below - eta), has_above * pt.sigmoid(eta - above)
        return up - down, up * (1 - up) + down * (1 - down)

    def guess(self, y: Tensor, extra: Tensors) -> Tensor:
        below, above, has_below, has_above = self._around(y, extra)
        return (below + above) / 2 + 1.5 * has_below - 1.5 * has_above

    def information(self, panel: Panel) -> np.ndarray:
        return np.full_like(panel.y, 1.5)

    def draw(self, rng: np.random.Generator, eta: np.ndarray, extra: Arrays) -> np.ndarray:
        latent = rng.logistic(eta)
        return self.scores[sum(latent > cut for cut in self._cuts(extra))]
