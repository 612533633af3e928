"""Predictive checks: features of the data that a wrong family or correlation would fail to reproduce."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from textwrap import fill

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bayesgmm.data.panel import Panel
from bayesgmm.inference.target import by_point
from bayesgmm.inference.tasks import cores
from bayesgmm.models.outcome import Outcome
from bayesgmm.models.rows import Simulation
from bayesgmm.results.fit import show

_FLAGGED = 0.01
_WORTH_THREADS = 20_000  # rows
_HEAPS: dict[str, Callable] = {"zeros": lambda y: 0, "floor": np.min, "ceiling": np.max}
_ADVICE = {
    "floor": "Try another number of classes, or let the family's parameters differ by class.",
    "ceiling": "Try another number of classes, or let the family's parameters differ by class.",
    "zeros": "Try a zero-inflated family, or let its zero share change with time or class.",
    "dispersion": "Try a negative binomial family, or residual variances by class or time.",
    "skewness": "Skewed errors can pose as classes: transform the outcome or change the family.",
    "kurtosis": "Outliers can pose as classes: try a family with heavier tails.",
    "correlation_next": "Try random effects or correlated residuals.",
    "correlation_ends": "Try random effects, or another number of classes.",
}


class PredictiveChecks:
    """Statistics of the observed data beside those of simulated data.

    Attributes
    ----------
    table : DataFrame
        For each statistic, the observed value, the simulated mean and 95% range, and a two-sided p-value.
        ``flagged`` marks p below 0.01.
    replicates : DataFrame
        The statistics of each simulated data set.
    """

    def __init__(
        self,
        simulation: Simulation,
        panel: Panel,
        values: Mapping[str, np.ndarray],
        rng: np.random.Generator,
        outcome: int = 0,
    ) -> None:
        part = simulation.assembly.parts[outcome]
        statistics, own = _Statistics(part, simulation.panel), part.rows(panel)[0]

        def replicate(parameters: dict[str, np.ndarray], rng: np.random.Generator) -> dict[str, float]:
            run = simulation(parameters, rng)
            return statistics(run.rows[outcome], run.outcomes[outcome])

        rows = simulation.panel.frame.index.get_indexer(own.frame.index)
        threads = cores() if len(own.y) > _WORTH_THREADS else 1
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
            observed = pd.Series(statistics(rows, own.y)).dropna()
            simulated = pd.DataFrame(pool.map(replicate, by_point(values), rng.spawn(len(values["share"]))))
        self.replicates = simulated = simulated.reindex(columns=observed.index)
        tail = np.minimum((simulated <= observed).sum(), (simulated >= observed).sum())
        p_value = (2 * (tail + 0.5) / (simulated.count() + 1)).clip(upper=1)
        columns = {
            "observed": observed,
            "expected": simulated.mean(),
            "lower": simulated.quantile(0.025),
            "upper": simulated.quantile(0.975),
        }
        self.table = pd.DataFrame(columns | {"p_value": p_value, "flagged": p_value < _FLAGGED}).rename_axis(
            "statistic"
        )

    @property
    def ok(self) -> bool:
        """Whether the model reproduces every statistic."""
        return not self.table["flagged"].any()

    def __repr__(self) -> str:
        failed = [
            fill(f"- {name}: not reproduced. {_ADVICE[name]}", 110)
            for name in self.table.query("flagged").index
        ]
        return "\n".join(
            [show(self.table), *(failed or ["The model reproduces these features of the data."])]
        )


class _Statistics:
    """Mostly within-person statistics, since extra classes can mimic almost any spread between people."""

    def __init__(self, part: Outcome, panel: Panel) -> None:
        own = part.rows(panel.filled())[0]
        self._checks = part.family.checks
        self._person = panel.person
        self._weights = panel.weights[panel.person] if np.ptp(panel.weights) else None
        self._heaps = {name: end(part.panel.y) for name, end in _HEAPS.items() if name in self._checks}
        self._x = np.zeros((len(panel.person), len(part.curve.design.names)))
        self._x[panel.frame.index.get_indexer(own.frame.index)] = part.curve.design.working(own.frame)

    @np.errstate(divide="ignore", invalid="ignore")
    def __call__(self, rows: np.ndarray, y: np.ndarray) -> dict[str, float]:
        """Of the outcomes in some of the panel's rows."""
        checks = self._checks
        x = self._x[rows]
        same = np.diff(self._person[rows]) == 0
        now, first, last = map(np.flatnonzero, (same, np.append(True, ~same), np.append(~same, True)))
        residual = y - x @ np.linalg.lstsq(x.T @ x, y @ x)[0]

        def mean(values: np.ndarray, at: np.ndarray | slice) -> float:
            if self._weights is None:
                return values.sum() / np.float64(len(values))
            return values @ (weights := self._weights[rows[at]]) / weights.sum()

        def standard(values: np.ndarray, at: np.ndarray | slice) -> np.ndarray:
            centred = values - mean(values, at)
            return centred / np.sqrt(mean(centred**2, at))

        result = {name: mean(y == value, slice(None)) for name, value in self._heaps.items()}
        if "count_dispersion" in checks:
            both = y[now] + y[now + 1]
            result["dispersion"] = mean((y[now + 1] - y[now]) ** 2 / both.clip(1), now) / mean(both > 0, now)
        elif "dispersion" in checks:
            change = residual[now + 1] - residual[now]
            result["dispersion"] = mean((change - mean(change, now)) ** 2, now) / 2
        if "shape" in checks:
            at = np.flatnonzero(same[1:] & same[:-1]) + 1
            bend = residual[at] - (residual[at - 1] + residual[at + 1]) / 2 if len(at) else residual
            bend = standard(bend, where := at if len(at) else slice(None))
            result |= {
                "skewness": mean(bend * bend * bend, where),
                "kurtosis": mean(np.square(bend * bend), where),
            }
        for name, (a, b) in {
            "next": (now, now + 1),
            "ends": (first[last > first + 1], last[last > first + 1]),
        }.items():
            if len(a) > 2:
                result[f"correlation_{name}"] = mean(standard(residual[a], a) * standard(residual[b], a), a)
        return result
