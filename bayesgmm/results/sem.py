"""Fits of structural equation models: lavaan's tables and fit indices."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import chdtrc, chndtr

from bayesgmm.models.sem.model import SEM
from bayesgmm.models.sem.saturated import Moments, saturated
from bayesgmm.results.estimate import Estimate
from bayesgmm.results.fit import Diagnosis, Fit
from bayesgmm.results.posterior import Posterior

_TITLES = {
    "loading": "Loadings",
    "regression": "Regressions",
    "covariance": "Covariances",
    "variance": "Variances",
    "intercept": "Intercepts and means",
    "defined": "Defined parameters",
}


class SEMFit(Fit):
    """What both kinds of SEM fit offer."""

    model: SEM

    def summary(self) -> pd.DataFrame:
        """Each free or defined parameter, by its label or else by a name such as ``visual=~x2``."""
        return pd.concat([self.table(kind) for kind in self.target.graph.reported]).rename_axis("parameter")

    def parameter_table(self, standardized: bool = False) -> pd.DataFrame:
        """A row for every term in every group, fixed ones too, like lavaan's ``parameterEstimates``.

        With `standardized`, all variables are scaled to a variance of one, and covariances to correlations.
        """
        model, table = self.model, self.model.table
        cells = tuple(np.array([table.cells(row)[0] for row in table.rows]).T)

        def terms(points: np.ndarray) -> np.ndarray:
            thetas = np.array_split(model.theta(self.target.report(points)), -(-len(points) // 64))
            convert = self._standardized if standardized else table.entries
            return np.concatenate([convert(theta)[:, *cells] for theta in thetas])

        rows = [(r.lhs, r.op, r.rhs, table.groups[r.group], r.label, r.parameter >= 0) for r in table.rows]
        labels = pd.DataFrame(rows, columns=["lhs", "op", "rhs", "group", "label", "free"])
        return labels.drop(columns=["group"] * (table.groups == [None])).join(self.describe(terms))

    def _standardized(self, theta: np.ndarray) -> np.ndarray:
        size, entries = len(self.model.table.variables), self.model.table.entries(theta)
        paths, residual, intercepts = np.split(entries, [size, 2 * size], axis=-2)
        with np.errstate(all="ignore"):
            sd = np.sqrt(np.diagonal(self.model.moments(theta)[1], 0, -2, -1))[..., None, :]
            own = np.sqrt(np.diagonal(residual, 0, -2, -1))[..., None, :]
            residual = residual / np.where(np.eye(size), sd**2, own * own.mT)
            return np.concatenate([paths * sd / sd.mT, residual, intercepts / sd], axis=-2)

    def implied(self, group: Any = None) -> tuple[pd.Series, pd.DataFrame]:
        """The means and covariances of observed and latent variables at `parameters`, in one group or the first."""
        table = self.model.table
        mean, covariance = self.model.moments(self.model.theta(self.parameters))
        place, names = 0 if group is None else table.groups.index(group), table.variables
        return pd.Series(mean[place], names), pd.DataFrame(covariance[place], names, names)

    def sections(self) -> list[tuple[str, pd.DataFrame]]:
        tables = [
            (_TITLES[kind], self.table(kind).rename_axis(None).iloc[:, :4])
            for kind in self.target.graph.reported
        ]
        return [(f"{tables[0][0]}, with 95% {self.interval} intervals", tables[0][1]), *tables[1:]]


def improper(model: SEM, theta: np.ndarray) -> str | None:
    """What makes these values impossible: negative variances, or covariances too large for their variances."""
    table, size = model.table, len(model.table.variables)
    pairs = zip(table.names, table.kinds, theta, strict=True)
    if negative := [name for name, kind, value in pairs if kind == "variance" and value < 0]:
        return f"a negative variance ({', '.join(negative)})"
    scaled = table.entries(theta)[:, size : 2 * size] / np.outer(model.starts.scales, model.starts.scales)
    return (
        "an impossible set of correlations"
        if np.linalg.eigvalsh(np.nan_to_num(scaled)).min() < -1e-8
        else None
    )


class SEMEstimate(SEMFit, Estimate):
    """An SEM fitted by maximum likelihood. Standard errors come from the observed information."""

    @cached_property
    def _saturated(self) -> list[Moments]:
        model = self.model
        return [saturated(model.values[model.group == g]) for g in range(len(model.table.groups))]

    def _reference_models(self) -> tuple[float, float, int]:
        """The saturated and the baseline log-likelihood, and the baseline's number of parameters.

        The baseline has independent outcomes. The variables that only predict correlate freely.
        """
        model, table = self.model, self.model.table
        given = np.isin(model.observed, table.predictors)
        full, baseline = sum(each.loglik for each in self._saturated), 0.0
        for g in range(len(table.groups)):
            values = model.values[model.group == g]
            baseline += sum(saturated(column[:, None]).loglik for column in values.T[~given])
            marginal = saturated(values[:, given]).loglik
            full, baseline = (full - marginal, baseline) if table.covariates else (full, baseline + marginal)
        free = len(table.predictors) - len(table.covariates)
        return full, baseline, len(table.groups) * (2 * len(table.outcomes) + free * (free - 1) // 2)

    @cached_property
    def _measures(self) -> dict[str, float]:
        full, baseline, baseline_size = self._reference_models()
        chisq, df = np.maximum(2 * (full - self.loglik), 0.0), self.df
        base, base_df = 2 * (full - baseline), self.model.n_moments - baseline_size
        misfit = np.maximum(chisq - df, 0.0) if df else 0.0
        scale = len(self.model.table.groups) / (max(df, 1) * self.n_subjects)
        lower, upper = (np.sqrt(scale * _noncentrality(chisq, df, tail)) for tail in (0.95, 0.05))
        return {
            "chisq": chisq,
            "df": df,
            "p_value": chdtrc(df, chisq) if df else np.nan,
            "cfi": 1 - misfit / max(misfit, base - base_df, 1e-12),
            "tli": (base / base_df - chisq / df) / (base / base_df - 1) if df and base_df else 1.0,
            "rmsea": np.sqrt(scale * misfit),
            "rmsea_lower": lower,
            "rmsea_upper": upper,
            "srmr": self._srmr(),
            "baseline_chisq": base,
            "baseline_df": base_df,
        }

    def _srmr(self) -> float:
        model, size, by_group = self.model, len(self.model.observed), []
        for sample, mean, covariance in zip(
            self._saturated, *model.moments(model.theta(self.parameters)), strict=True
        ):
            sd = np.sqrt(np.diag(sample.covariance))
            gaps = ((sample.covariance - covariance[:size, :size]) / np.outer(sd, sd))[np.tril_indices(size)]
            by_group.append(np.sqrt(np.mean(np.append(gaps, (sample.mean - mean[:size]) / sd) ** 2)))
        return float(np.average(by_group, weights=np.bincount(model.group)))

    def fit_measures(self) -> pd.Series:
        """The chi-square test against the saturated model, CFI, TLI, RMSEA with its 90% interval, and SRMR."""
        return pd.Series(self._measures, dtype=float)

    @property
    def df(self) -> int:
        """The degrees of freedom: observed means and covariances, less free parameters."""
        return self.model.n_moments - self.n_params

    @property
    def chisq(self) -> float:
        """The likelihood-ratio statistic against the saturated model."""
        return float(self._measures["chisq"])

    @property
    def cfi(self) -> float:
        """The comparative fit index (Bentler 1990)."""
        return float(self._measures["cfi"])

    @property
    def rmsea(self) -> float:
        """The root mean square error of approximation."""
        return float(self._measures["rmsea"])

    def headline(self) -> str:
        return (
            (
                f"Maximum likelihood: log L = {self.loglik:.3f}, {self.n_params} parameters, BIC = {self.bic:.2f}\n"
                "Chi-square = {chisq:.3f} on {df} df (p = {p_value:.3g}); CFI = {cfi:.3f}, TLI = {tli:.3f}, "
                "RMSEA = {rmsea:.3f} (90%: {rmsea_lower:.3f} to {rmsea_upper:.3f}), SRMR = {srmr:.3f}"
            )
            .format(**self._measures)
            .replace(" (p = nan)", "")
        )

    def diagnose(self) -> Diagnosis:
        diagnosis, summary = Diagnosis(), self.summary()
        if not self.modes[0].converged:
            diagnosis.problems.append(
                "The likelihood was still rising when the search stopped. Simplify the model."
            )
        if flaw := improper(self.model, self.model.theta(self.parameters)):
            diagnosis.problems.append(
                f"The estimates include {flaw}, which points to a wrong model or too few people. Revise the "
                "model, pass positive=True, or use fit(), whose priors keep variances positive."
            )
        if len(loose := summary.index[summary["se"].isna()]):
            diagnosis.problems.append(
                f"These lie on a boundary, or the data do not fix them: {', '.join(loose)}. Fix or equate some, "
                "or use fit()."
            )
        if np.isnan(self.chisq):
            diagnosis.notes.append(
                "Too few people have the variables together for a saturated model and a chi-square."
            )
        return diagnosis


def _noncentrality(chisq: float, df: int, tail: float) -> float:
    """The noncentrality under which a share `tail` of the distribution lies below the statistic."""
    if not df or not 1 - chdtrc(df, chisq) > tail:
        return 0.0 if np.isfinite(chisq) else np.nan
    return float(brentq(lambda value: chndtr(chisq, df, value) - tail, 1e-12, 2 * chisq + 100))


class SEMPosterior(SEMFit, Posterior):
    """An SEM's posterior. Its fit indices are those of ``.mle``."""

    @cached_property
    def mle(self) -> SEMEstimate:
        """The maximum-likelihood fit, in which variances may be negative, found on first use."""
        return self.model.update(positive=False).mle(self.seed)
