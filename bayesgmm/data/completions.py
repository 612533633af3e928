"""The values that a person's missing covariates may have, listed so that a likelihood can sum over them.

A numeric covariate with many values is cut into narrow bands, each of which stands at the mean of its known
values. A person with few combinations gets them all. One with many gets a quasi-random sample, drawn from a
normal approximation and weighted by its inverse, as in fractional imputation (Kim 2011).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, softmax

from bayesgmm.data.patterns import distinct_rows
from bayesgmm.errors import DataError

#: The most completions that one person gets.
MOST = 128
_DEGREE = 4
_DEFENSIVE = 0.05  # the share of the proposal that ignores the other covariates


class Covariate:
    """A person-level covariate as a few levels, with rare ones at any values `beyond` those known.

    Attributes
    ----------
    values : array
        What stands for each level.
    frequency : ndarray
        Each level's share of the known values.
    scores, shapes : ndarray
        Levels by standardised columns: those through which it relates to other covariates, and those along
        which its distribution may depart from `frequency`. Either is all contrasts for a factor.
    """

    def __init__(self, known: pd.Series, bands: int | None, beyond: Sequence[float] = ()) -> None:
        self.name, self._edges, self._below = str(known.name), None, 0
        if bands is None:
            self.values = known.drop_duplicates().sort_values().array
        else:
            distinct = np.unique(known)
            if len(distinct) > bands:
                reach = 2.0 + bands / 40
                cuts = np.quantile(known, ndtr(np.linspace(-reach, reach, bands - 1)), method="lower")
                distinct = np.union1d(cuts, [distinct[-1]])
            self._edges = distinct[:-1]
            by_band = known.groupby(self.codes(known))
            self.values = by_band.mean().clip(by_band.min(), by_band.max()).to_numpy()
        if len(self.values) < 2:
            raise DataError(f"Column {self.name!r} hardly varies among the people who have it. Remove it.")
        self.frequency = np.bincount(self.codes(known)) / len(known)
        if len(beyond):
            below = np.sort([v for v in beyond if v < known.min()])
            above = np.sort([v for v in beyond if v > known.max()])
            self.values, self._below = np.concatenate([below, self.values, above]), len(below)
            tails = [
                self.frequency[end] * 0.5 ** np.arange(1, len(side) + 1)
                for end, side in ((0, below), (-1, above))
            ]
            self.frequency = np.concatenate([tails[0][::-1], self.frequency, tails[1]])
            self.frequency /= self.frequency.sum()
        if bands is None:
            columns = np.tri(len(self.values))
        else:
            standard = (self.values - known.mean()) / known.std()
            columns = np.vander(standard, min(len(standard), _DEGREE + 1), increasing=True)
        root = np.sqrt(self.frequency)[:, None]
        q, r = np.linalg.qr(columns * root)
        self.shapes = (q * np.sign(np.diag(r)) / root)[:, 1:]
        self.scores = self.shapes if bands is None else self.shapes[:, :1]

    def codes(self, values: pd.Series) -> np.ndarray:
        """Each value's level, or -1 where it is missing."""
        if self._edges is not None and pd.api.types.is_numeric_dtype(values):
            return np.where(values.isna(), -1, self._below + np.searchsorted(self._edges, values))
        codes = pd.Index(self.values).get_indexer(values)
        for value in values[(codes < 0) & values.notna()]:
            wanted = "It must hold numbers" if self._edges is not None else f"Use one of {list(self.values)}"
            raise DataError(
                f"Column {self.name!r} has the level {value!r}, which the model never saw. {wanted}."
            )
        return codes


@dataclass(frozen=True)
class Completions:
    """People's covariates without gaps. A person's completions are consecutive.

    Attributes
    ----------
    owner : ndarray
        The person whom each completes.
    codes : ndarray
        Completions by covariates: the levels.
    log_weight : ndarray
        What each is multiplied by in a sum that stands for the sum over all combinations.
    chance : ndarray
        Roughly its probability given the person's other covariates.
    """

    owner: np.ndarray
    codes: np.ndarray
    log_weight: np.ndarray
    chance: np.ndarray

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One completion of each person, by `chance`."""
        keys = np.log(self.chance + 1e-300) + rng.gumbel(size=len(self.owner))
        return pd.Series(keys).groupby(self.owner).idxmax().to_numpy()


class Completer:
    """Lists completions of some covariates, given with their numbers of bands, or None for a factor."""

    def __init__(
        self, people: pd.DataFrame, bands: Mapping[str, int | None], beyond: Mapping[str, Sequence[float]]
    ) -> None:
        self.covariates = [
            Covariate(people[name].dropna(), count, beyond.get(name, ())) for name, count in bands.items()
        ]
        codes = self.codes(people)
        self._of = np.repeat(np.arange(len(bands)), [each.scores.shape[1] for each in self.covariates])
        known = codes[:, self._of] >= 0
        scores = self.scores(codes) * known
        roots, axes = np.linalg.eigh(scores.T @ scores / (1.0 * known.T @ known).clip(1))
        self._covariance = axes * roots.clip(0.05) @ axes.T

    def codes(self, people: pd.DataFrame) -> np.ndarray:
        """People by covariates: the levels, or -1."""
        return np.column_stack([each.codes(people[each.name]) for each in self.covariates])

    def scores(self, codes: np.ndarray) -> np.ndarray:
        """The scores of the first covariates' levels, side by side."""
        parts = (each.scores[column] for each, column in zip(self.covariates, codes.T, strict=False))
        return np.hstack([np.empty((len(codes), 0)), *parts])

    def counts(self, codes: np.ndarray) -> np.ndarray:
        """How many combinations each person's gaps allow; more than `MOST` stands for any larger number."""
        sizes = np.where(codes < 0, [float(len(each.values)) for each in self.covariates], 1.0)
        return sizes.prod(axis=1).clip(max=MOST + 1).astype(int)

    def complete(self, codes: np.ndarray) -> Completions:
        """The completions of these people."""
        kind = distinct_rows((codes < 0).T)[1]
        groups = np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind))[:-1])
        parts = [np.concatenate(each) for each in zip(*(self._alike(codes, g) for g in groups), strict=True)]
        order = np.argsort(parts[0], kind="stable")
        return Completions(*(part[order] for part in parts))

    def frame(self, people: pd.DataFrame, owner: np.ndarray, codes: np.ndarray) -> pd.DataFrame:
        """These people's covariates, with their gaps filled by these levels."""
        filled = people[[each.name for each in self.covariates]].iloc[owner].reset_index(drop=True)
        for each, column in zip(self.covariates, codes.T, strict=True):
            if (own := filled[each.name]).hasnans:
                values = pd.Series(each.values.take(column))
                filled[each.name] = values.mask(own.notna(), own.astype(values.dtype))
        return filled

    def _alike(self, codes: np.ndarray, people: np.ndarray) -> tuple[np.ndarray, ...]:
        """The fields of `Completions`, for people who lack the same covariates."""
        lacking, count = np.flatnonzero(codes[people[0]] < 0), self.counts(codes[people[:1]])[0]
        sampled, count = count > MOST, min(count, MOST)
        owner = np.repeat(people, count)
        codes, log_chance = codes[owner], np.zeros(len(owner))
        sizes = [len(self.covariates[j].values) for j in lacking]
        points = np.tile(_quasi_random(len(sizes)) if sampled else _combinations(sizes), (len(people), 1))
        for j, point in zip(lacking.tolist(), points.T, strict=True):
            first, kind = distinct_rows(codes.T)
            chances = self._proposal(codes[first], j)
            codes[:, j] = (
                (chances.cumsum(axis=1)[kind, :-1] < point[:, None]).sum(axis=1) if sampled else point
            )
            log_chance += np.log(chances[kind, codes[:, j]])
        if sampled:
            return owner, codes, -log_chance - np.log(count), np.full(len(owner), 1 / count)
        return owner, codes, np.zeros(len(owner)), np.exp(log_chance)

    def _proposal(self, codes: np.ndarray, j: int) -> np.ndarray:
        """People by levels: covariate j's distribution given those known, as if all scores were jointly normal."""
        covariate, own, known = self.covariates[j], self._of == j, codes[0, self._of] >= 0
        across, marginal = self._covariance[known][:, own], self._covariance[own][:, own]
        slopes = np.linalg.solve(self._covariance[known][:, known], across)
        precision = np.linalg.inv(marginal - across.T @ slopes)
        narrowing = np.vecdot(covariate.scores @ (precision - np.linalg.inv(marginal)), covariate.scores)
        tilt = self.scores(codes)[:, known] @ slopes @ precision @ covariate.scores.T - narrowing / 2
        chances = softmax(np.log(covariate.frequency) + tilt, axis=1)
        return (1 - _DEFENSIVE) * chances + _DEFENSIVE * covariate.frequency


def _combinations(sizes: list[int]) -> np.ndarray:
    return np.array(list(np.ndindex(*sizes)), int)


def _quasi_random(dimensions: int) -> np.ndarray:
    """The same points for everyone, so that nobody's result depends on who else is in the data."""
    from scipy.stats import qmc

    return (np.floor(qmc.Sobol(dimensions, rng=0).random(MOST) * MOST) + 0.5) / MOST
