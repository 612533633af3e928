"""A posterior fit."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from bayesgmm.errors import ModelError
from bayesgmm.families.base import Support
from bayesgmm.inference.convergence import LEAST_ESS, MOST_RHAT, worst
from bayesgmm.inference.importance import Evidence, evidence
from bayesgmm.inference.sampler import MOST_DIVERGENT, Sample
from bayesgmm.inference.symmetry import Symmetry
from bayesgmm.inference.target import Target
from bayesgmm.models.base import Model
from bayesgmm.models.graph import Graph
from bayesgmm.results import criteria
from bayesgmm.results.estimate import Estimate
from bayesgmm.results.fit import Diagnosis, Fit, Quantity

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData

_MOST_HELD = 10_000_000  # draws times people of log-likelihood in memory at once
_MOST_SMOOTHED = 5000
_RIVAL = 0.1  # the posterior share from which a second mode is a problem


class Posterior(Fit):
    """Relabelled posterior draws.

    Attributes
    ----------
    method : str
        ``"nuts"`` or ``"laplace"``: what made the draws.
    points : ndarray
        Chains by draws by parameters, in the working coordinates of `target`.
    mode_shares : ndarray
        The share of the draws that lies at each mode found, largest first.
    """

    interval = "equal-tailed credible"

    def __init__(
        self,
        model: Model,
        sample: Sample,
        seed: int,
        method: str,
        mode_shares: np.ndarray,
        notes: Sequence[str],
    ) -> None:
        self.model, self.sample, self.seed, self.method = model, sample, seed, method
        self.target = sample.target
        self.points = sample.points
        self.mode_shares = mode_shares
        self.notes = list(notes)
        self.flat_points = self.points.reshape(-1, self.target.size)
        self.draws = {name: value.reshape(-1, *value.shape[2:]) for name, value in sample.values.items()}

    @cached_property
    def parameters(self) -> dict[str, np.ndarray]:
        return {name: value.mean(axis=0) for name, value in self.draws.items()}

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.sample.tally.membership.T[self.target.pattern]

    @cached_property
    def mle(self) -> Estimate:
        """The maximum-likelihood fit of the same model, found on first use."""
        return self.model.mle(self.seed)

    @property
    def bic(self) -> float:
        """-2 log L + p log(people), at the maximum likelihood."""
        return self.mle.bic

    @property
    def n_params(self) -> int:
        """The number of free parameters in the likelihood."""
        return self.mle.n_params

    def describe(self, quantity: Quantity, support: Support = "real") -> pd.DataFrame:
        """The mean, standard deviation and quantiles of the draws."""
        return describe_draws(quantity(self.flat_points))

    def _describe_reported(self, name: str) -> pd.DataFrame:
        rhat, ess = self.sample.diagnostics[name].reshape(2, -1)
        return describe_draws(self.draws[name]).assign(r_hat=rhat, ess_bulk=ess)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws for ArviZ. Each person's log-likelihood is among them unless that would pass 80 MB."""
        groups = {"posterior": dataset(self.target.graph, self.sample.values)}
        coords = groups["posterior"][["chain", "draw"]].coords
        statistics = {name: (("chain", "draw"), value) for name, value in self.sample.statistics.items()}
        groups["sample_stats"] = xr.Dataset(statistics, coords)
        groups["log_prior"] = self._by_draw(self.target.log_prior(self.flat_points, stated=True))
        if len(self.flat_points) * self.n_subjects <= _MOST_HELD:
            loglik = self._loglik(self.target)[:, self.target.pattern[self.model.id_order]].reshape(
                *self.points.shape[:2], -1
            )
            subjects = {"subject": self.model.ids[self.model.id_order].to_numpy()}
            groups["log_likelihood"] = xr.Dataset(
                {"person": (("chain", "draw", "subject"), loglik)}, {**coords, **subjects}
            )
        return xr.DataTree.from_dict(groups)

    def _by_draw(self, values: np.ndarray) -> xr.Dataset:
        chains, draws, _ = self.points.shape
        variable = (("chain", "draw"), values.reshape(chains, draws))
        return xr.Dataset({"total": variable}, {"chain": range(chains), "draw": range(draws)})

    def log_evidence(self) -> Evidence:
        """The log marginal likelihood, over all labellings of the classes, with its Monte Carlo ``.error``.

        Unlike WAIC and LOO it depends on the priors however many people there are.
        """
        if self.model.weighted:
            raise ModelError("A weighted likelihood has no evidence. Compare weighted fits by WAIC or LOO.")
        if len(self.flat_points) < 10 * self.target.size:
            raise ModelError(
                f"The evidence needs {10 * self.target.size} draws or more. Refit with more draws=."
            )
        return evidence(self.sample, np.random.default_rng(self.seed))

    def prior_sensitivity(self) -> pd.DataFrame:
        """How far each parameter moves when the prior or the likelihood is power-scaled, from ArviZ.

        Values above 0.05 under ``prior`` mean that the prior matters (Kallioinen et al. 2024).
        """
        from arviz_stats import psense_summary

        draws = self.target.graph.flatten(self.draws)
        loglik = [
            chunk.loglik @ self.target.weights for chunk in self.target.pointwise_chunks(self.flat_points)
        ]
        values = (("chain", "draw", "parameter"), draws.reshape(*self.points.shape[:2], -1))
        groups = {
            "posterior": xr.Dataset({"value": values}, self.idata["log_prior"].coords),
            "log_prior": self.idata["log_prior"].dataset,
        }
        tree = xr.DataTree.from_dict(groups | {"log_likelihood": self._by_draw(np.concatenate(loglik))})
        log = logging.getLogger("arviz_stats.psense")  # it would print what the table's last column says
        before, log.disabled = log.disabled, True
        try:
            with warnings.catch_warnings(
                action="ignore", category=FutureWarning
            ):  # ArviZ's own use of xarray
                return psense_summary(tree).set_axis(self.summary().index)
        finally:
            log.disabled = before

    def _loglik(self, target: Target) -> np.ndarray:
        """Draws by patterns."""
        return np.concatenate([chunk.scored for chunk in target.pointwise_chunks(self.flat_points)])

    def waic(self) -> "ELPDData":
        """WAIC on the log scale, for a new person: class and random effects are integrated out."""
        tally = self.sample.tally
        fit, penalty = map(self._by_person, (tally.log_mean_likelihood, tally.loglik_variance))
        return criteria.waic(fit, penalty, self.model.ids[self.model.id_order], tally.count)

    def _by_person(self, terms: np.ndarray) -> np.ndarray:
        """Log-likelihood terms by pattern to weighted terms by id."""
        return (terms[self.target.pattern] * self.model.weights)[self.model.id_order]

    def loo(self) -> "ELPDData":
        """Pareto-smoothed leave-one-person-out cross-validation."""
        tally, (elpd, k) = self.sample.tally, self._loo_terms
        terms = np.stack([self._by_person(elpd), k[self.target.pattern[self.model.id_order]]])
        return criteria.loo(
            terms,
            self._by_person(tally.log_mean_likelihood),
            self.model.ids[self.model.id_order],
            tally.count,
        )

    @cached_property
    def _loo_terms(self) -> np.ndarray:
        """The term and Pareto k of each pattern, from one person of each, in as many parts as memory needs.

        Of very many people only the most influential are smoothed. For the others WAIC's term is the same to
        several digits; it stands in, with no k.
        """
        tally, (patterns, people) = self.sample.tally, np.unique(self.target.pattern, return_index=True)
        terms = np.stack(
            [tally.log_mean_likelihood - tally.loglik_variance, np.full(len(tally.origin), np.nan)]
        )
        people = people[np.argsort(-tally.loglik_variance[patterns])[:_MOST_SMOOTHED]]
        parts = np.array_split(np.sort(people), -(-len(people) * len(self.flat_points) // _MOST_HELD))
        for part in parts:
            whole = len(part) == len(patterns)
            target = self.target if whole else Target(self.model.problem(part))
            loglik = self._loglik(target)[:, target.pattern[part] if whole else target.pattern]
            smoothed = criteria.smoothed_terms(loglik)
            # The tally may hold fewer draws. Its mean cancels their noise from the effective number of parameters.
            smoothed[0] += tally.log_mean_likelihood[self.target.pattern[part]] - logsumexp(
                loglik, axis=0, b=1 / len(loglik)
            )
            terms[:, self.target.pattern[part]] = smoothed
        return terms

    def renumbered(self, order: np.ndarray) -> Self:
        sample = self.sample.renumbered(Symmetry(self.target.graph, len(order)), order)
        return type(self)(self.model, sample, self.seed, self.method, self.mode_shares, self.notes)

    def headline(self) -> str:
        (chains, draws, _), (rhat, ess) = self.points.shape, worst(self.sample.diagnostics)
        waic = self.sample.tally.log_mean_likelihood - self.sample.tally.loglik_variance
        how = (
            f"NUTS, {chains} chains of {draws:,}"
            if self.method == "nuts"
            else f"Laplace, {chains * draws:,} draws"
        )
        return (
            f"Posterior ({how}; seed {self.seed}): R-hat <= {rhat:.3f}, bulk ESS >= {ess:,.0f}, "
            f"{self.divergences} divergences; WAIC = {-2 * waic @ self.target.weights:.1f}"
        )

    @property
    def divergences(self) -> int:
        """The number of divergent transitions."""
        return int(np.sum(self.sample.statistics.get("diverging", 0)))

    def diagnose(self) -> Diagnosis:
        diagnosis, (rhat, ess) = Diagnosis(notes=list(self.notes)), worst(self.sample.diagnostics)
        if rhat > MOST_RHAT or ess < LEAST_ESS:
            name = min(
                self.sample.diagnostics,
                key=lambda n: np.nanmin(self.sample.diagnostics[n][1], initial=np.inf),
            )
            diagnosis.problems.append(
                f"The chains have not converged: R-hat is up to {rhat:.3f} (at most {MOST_RHAT} is wanted) and the "
                f"bulk ESS down to {ess:.0f} (at least {LEAST_ESS}), worst for {name!r}. Try more draws=, fewer "
                "classes or tighter priors."
            )
        if self.divergences > MOST_DIVERGENT * len(self.flat_points):
            diagnosis.problems.append(
                f"{self.divergences} of {len(self.flat_points):,} transitions diverged, so part of the posterior may "
                "be missed. Try target_accept=0.999, tighter priors or a simpler model."
            )
        if len(self.mode_shares) > 1 and self.mode_shares[1] > 0.01:
            shares = ", ".join(f"{share:.0%}" for share in self.mode_shares if share > 0.005)
            text = f"The posterior has rival modes, which hold {shares} of the draws; all results average over them."
            if self.mode_shares[1] >= _RIVAL:
                diagnosis.problems.append(f"{text} Look at the bands, and consider fewer classes.")
            else:
                diagnosis.notes.append(text)
        last = (
            {name: value[c, -1] for name, value in self.sample.values.items()}
            for c in range(len(self.points))
        )
        if flaw := next(filter(None, map(self.model.degenerate, last)), None):
            diagnosis.problems.append(f"A chain ended where {flaw}.")
        return diagnosis


def describe_draws(draws: np.ndarray) -> pd.DataFrame:
    """A row for each entry of a quantity whose first axis is the draws."""
    flat = draws.reshape(len(draws), -1)
    lower, upper = np.quantile(flat, [0.025, 0.975], axis=0)
    return pd.DataFrame(
        {"estimate": flat.mean(axis=0), "sd": flat.std(axis=0, ddof=1), "lower": lower, "upper": upper}
    )


def dataset(graph: Graph, values: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Reported quantities of chains by draws, labelled."""
    chains, draws = next(iter(values.values())).shape[:2]
    coords = {dim: labels for name in values for dim, labels in graph.labels(name).items()}
    variables = {
        name: (("chain", "draw", *graph.reported[name].dims), value) for name, value in values.items()
    }
    return xr.Dataset(variables, {"chain": range(chains), "draw": range(draws), **coords})
