"""Later outcomes of many people, simulated from draws of the parameters, classes, random effects and errors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesgmm.data.panel import Panel, build_panel, left_out_text
from bayesgmm.errors import DataError, ModelError
from bayesgmm.followup.individual import Formulas, Person
from bayesgmm.followup.resampling import parameter_draws
from bayesgmm.inference.target import Target, by_point
from bayesgmm.inference.tasks import run_each
from bayesgmm.models.base import whole_number
from bayesgmm.models.outcome import Outcome
from bayesgmm.models.outcome_rows import OutcomeRows
from bayesgmm.results.latent_classes import ClassFit

MAX_CORRELATED = 200  # a person's visits, seen and to come, where errors are correlated
_MOST_HELD = 4_000_000  # draws times classes times rows in memory at once
_REACH = 2.0  # how far from their median draws of a curve count in the mean, in units of the link
_COLUMNS = ["mean", "median", "lower", "upper", "inside"]


class Forecaster:
    """Forecasts one outcome of a fit.

    A person's random numbers come from their own data, so that their forecast does not depend on who else is
    asked about.
    """

    def __init__(self, fit: ClassFit, part: Outcome, level: float, draws: int, seed: int | None) -> None:
        if not isinstance(level, float) or not 0 < level < 1:
            raise ModelError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
        self.draws = whole_number("draws", draws, 100, 1_000_000) // 2 * 2
        self.ranks = (np.array([1, 1 - level, 1 + level]) / 2 * self.draws).astype(int)
        self.seed = fit.seed if seed is None else whole_number("seed", seed, 0, 2**63 - 1)
        self.part, self.assembly, self.points = part, fit.working_model.assembly, parameter_draws(fit)
        self.merge = fit.model.merge(part)
        reported = part.own(fit.target.report(self.points))
        self.values = list(by_point(reported))
        self.formulas = Formulas(part.family, [block.name for block in part.extras])
        gaps = self.assembly.gaps
        self.completer = gaps.completer if gaps and set(part.columns) & set(gaps.names) else None

    def run(self, past: Panel, future: pd.DataFrame) -> pd.DataFrame:
        """The forecast for each row of `future`, whose people are all in `past`.

        ``inside`` is the probability of the interval.
        """
        roles = replace(self.part.panel.roles, weight=None)
        past = past.take(np.flatnonzero(past.ids.isin(future[roles.subject])))
        seen = self.part.rows(past)[0].frame
        both = build_panel(pd.concat([seen, _completed(self.part, past, future)]), roles)
        if len(both.frame) < len(seen) + len(future):
            reasons = left_out_text(both.left_out)
            raise DataError(f"Cannot forecast for {reasons}. Fill in or drop those rows of future=.")
        if self.part.correlation and both.counts.max() > MAX_CORRELATED:
            raise DataError(
                f"With correlated errors a person may have {MAX_CORRELATED} visits, seen and to come, not "
                f"{both.counts.max()}. Give only the latest as history=."
            )
        place = both.ids.get_indexer(past.ids)
        sizes = (
            both.counts[place]
            * np.bincount(self._completions(past)[0])
            * len(self.points)
            * self.assembly.classes
        )
        groups = np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(sizes.cumsum() // _MOST_HELD)) + 1)

        def some(people: np.ndarray) -> pd.DataFrame:
            found = list(
                self._people(past.take(people), both.completed(place[people], pd.DataFrame()), len(seen))
            )
            rows = np.concatenate([index for index, _ in found])
            return pd.DataFrame(np.concatenate([summary for _, summary in found]), rows, _COLUMNS)

        return pd.concat(run_each(some, groups, "Forecasts")).sort_index().set_axis(future.index)

    def _completions(self, past: Panel) -> tuple[np.ndarray, pd.DataFrame, np.ndarray]:
        """The owner, values and log weight of each way to fill in the covariates that the curves lack."""
        if not self.completer:
            return np.arange(len(past.ids)), pd.DataFrame(), np.zeros(len(past.ids))
        listed = self.completer.complete(self.completer.codes(past.people))
        return listed.owner, self.completer.frame(past.people, listed.owner, listed.codes), listed.log_weight

    def _people(self, past: Panel, both: Panel, first_future: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each person's rows to come and their forecasts. The panels list the people in one order."""
        owner, covariates, log_weight = self._completions(past)
        target = Target(self.assembly.problem(past.completed(owner, covariates), np.ones(len(owner))))
        at = target.pointwise(self.points)
        cases, draws = _Cases(self, both.completed(owner, covariates)), np.arange(len(self.points))
        y, seen = both.y, both.frame.index < first_future
        keys = np.add.reduceat(pd.util.hash_array(y + 0.0) * seen, both.starts)
        options = np.split(np.arange(len(owner)), np.flatnonzero(np.diff(owner)) + 1)
        for key, start, count, own in zip(keys, both.starts, both.counts, options, strict=True):
            rng, rows = np.random.default_rng([self.seed, key]), slice(start, start + count)
            # Each draw of the parameters takes one completion of the person's covariates.
            edges = softmax(at.loglik[:, target.pattern[own]] + log_weight[own], axis=1).cumsum(axis=1)
            chosen = own[(edges[:, :-1] < rng.random((len(draws), 1))).sum(axis=1)]
            chance = at.probabilities[draws, :, target.pattern[chosen]] @ self.merge
            person = cases.person(chosen, y[rows], seen[rows], chance)
            yield both.frame.index[rows][~seen[rows]], self._summary(person, rng)

    def _summary(self, person: Person, rng: np.random.Generator) -> np.ndarray:
        mean, outcomes = person.simulate(self.formulas, self.draws, rng)
        median, lower, upper = np.sort(outcomes.T)[:, self.ranks].T
        return np.column_stack(
            [mean, median, lower, upper, ((outcomes >= lower) & (outcomes <= upper)).mean(axis=0)]
        )


class _Cases:
    """A panel's predictors, as draws by classes by rows."""

    def __init__(self, forecaster: Forecaster, panel: Panel) -> None:
        self.part = forecaster.part
        self.values = forecaster.values
        self.panel = panel
        self.times = panel.times
        rows = OutcomeRows(self.part, panel)
        etas, extras = zip(*map(rows.predictors, self.values), strict=True)
        self.eta = np.array(etas)
        self.extra = {name: np.array([each[name] for each in extras]) for name in extras[0]}
        # Where a curve is extended far beyond its data, a few wild draws would otherwise set the mean.
        apart, reach = self.eta - np.median(self.eta, axis=0), _REACH * self.part.curve.link.unit
        self.excess = apart - apart.clip(-reach, reach)
        self.loading = np.broadcast_to(
            np.array([*map(rows.loadings, self.values)]), (*apart.shape, rows.z.shape[1])
        )
        self.correlations = lru_cache(4)(self._correlations)

    def _correlations(self, *times: float) -> np.ndarray:
        assert self.part.correlation
        matrices = np.array(
            [self.part.correlation.matrices(each, np.array([times]))[:, 0] for each in self.values]
        )
        return np.broadcast_to(matrices, (*self.eta.shape[:2], len(times), len(times))).reshape(
            -1, *matrices.shape[2:]
        )

    def person(self, chosen: np.ndarray, y: np.ndarray, seen: np.ndarray, chance: np.ndarray) -> Person:
        """The person whose rows in each draw are those of the `chosen` one in the panel."""
        draws, classes = np.ogrid[: len(chosen), : self.part.classes]
        rows = self.panel.starts[chosen, None, None] + np.arange(len(y))

        def own(values: np.ndarray) -> np.ndarray:
            # Most people have one completion, and a slice is far faster than a look-up.
            picked = (
                values[draws[..., None], classes[..., None], rows]
                if np.ptp(chosen)
                else values[:, :, rows[0, 0, 0] : rows[0, 0, -1] + 1]
            )
            return picked.reshape(chance.size, len(y), *values.shape[3:])

        extra = {name: own(values) for name, values in self.extra.items()}
        person = Person(y, seen, chance, own(self.eta), extra, own(self.loading), own(self.excess))
        return (
            person.conditioned(self.correlations(*self.times[rows[0, 0]]))
            if self.part.correlation
            else person
        )


def _completed(part: Outcome, past: Panel, future: pd.DataFrame) -> pd.DataFrame:
    """The rows to come, with each person's constant covariates and a stand-in for the outcome."""
    roles, columns = part.panel.roles, dict[str, object]()
    person = past.ids.get_indexer(future[roles.subject])
    for name in roles.values:
        if name in roles.by_person or name not in (*future, roles.outcome, roles.exposure):
            if any(each.frame[name].groupby(each.person).nunique().max() > 1 for each in (part.panel, past)):
                raise DataError(
                    f"Column {name!r} changes over time, so its later values are needed. Give future= as a table "
                    f"with {roles.subject!r}, {roles.time!r} and {name!r}."
                )
            columns[name] = past.frame[name].groupby(past.person).first().array.take(person)
    if roles.exposure and roles.exposure not in future:
        columns[roles.exposure] = 1.0
    return future.assign(**columns | {roles.outcome: 0.0})
