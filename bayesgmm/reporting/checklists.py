"""Reporting checklists, filled in as far as a fit allows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesgmm.reporting import methods
from bayesgmm.reporting.tables import Table
from bayesgmm.results.latent_classes import ClassFit
from bayesgmm.results.mixture import MixtureFit
from bayesgmm.results.posterior import Posterior
from bayesgmm.selection.sweep import ClassSweep

DONE, PARTLY, AUTHOR, NOT_APPLICABLE = "reported", "partly", "for the author", "not applicable"
type Answer = tuple[str, str]


def _table(title: str, items: dict[str, Answer], source: str) -> Table:
    rows = [(item, *answer) for item, answer in items.items()]
    return Table(title, pd.DataFrame(rows, columns=["item", "status", "answer"]), source)


def grolts(fit: ClassFit, sweep: ClassSweep | None, shown: Mapping[str, Any]) -> Table:
    """The guidelines for reporting on latent trajectory studies. `shown` has the report's tables and figures."""
    model, times = fit.model, fit.model.panel.times
    observed, tried = "See the observed values, under Data.", " Say which others you tried."
    visits = np.bincount(model.panel.person)
    seen = f"People were seen {visits.min()} to {visits.max()} times ({visits.mean():.1f} on average)."
    entropy = (DONE, f"{fit.entropy:.3f}") if model.classes > 1 else (NOT_APPLICABLE, "There is one class.")
    items = {
        "1. Unit and coding of time": (
            PARTLY,
            f"{model.time}, as recorded: {times.min():g} to {times.max():g}. Name its unit.",
        ),
        "2. Mean and variance of time within each wave": (
            (DONE, observed)
            if len(np.unique(times)) > len(model.parts[0].times)
            else (PARTLY, "Time takes one value at each wave. Describe the actual dates if they varied.")
        ),
        "3a. Missing-data mechanism": (AUTHOR, "Argue that the assumption in 3c is plausible."),
        "3b. Variables related to attrition": (
            PARTLY,
            seen + " See Attrition by class." * ("attrition" in shown) + " Relate any dropout to covariates.",
        ),
        "3c. Handling of missing data": (DONE, f"{methods.missing_data(model)} See Sample and exclusions."),
        "4. Distribution of the observed variables": (DONE, observed),
        "5. Software": (DONE, methods.software(sweep or fit)),
        "6a. Alternatives for within-class variation": (PARTLY, methods.variation(model) + tried),
        "6b. Alternatives for covariances between classes": (
            PARTLY,
            methods.families(model) + tried,
        ),
        "7. Other shapes of trajectory": (PARTLY, methods.shape(model) + tried),
        "8. Covariates": (DONE, methods.covariates(model)),
        "9. Random starts and final iterations": (DONE, methods.estimation(fit)),
        **_comparison(sweep),
        "13. Entropy": entropy,
        "14a. Plot of the final curves": (DONE, "See the figure Class curves."),
        "14b. Plots of every model's curves": _from_sweep(sweep, "See the figure Curves of every model."),
        "14c. Final curves over people's paths": (DONE, "See the figure People's paths.")
        if "paths" in shown
        else (AUTHOR, "Use fit.plot_paths()."),
        "15. The final solution in numbers": (DONE, "See the tables Classes and Parameters."),
        "16. Code": (AUTHOR, "The model's call is under Methods. Publish your script."),
    }
    return _table("GRoLTS", items, "After van de Schoot et al. (2017), doi:10.1080/10705511.2016.1247646.")


def _from_sweep(sweep: ClassSweep | None, answer: str) -> Answer:
    return (DONE, answer) if sweep else (AUTHOR, "This is one fit. The report of select_classes() has it.")


def _comparison(sweep: ClassSweep | None) -> dict[str, Answer]:
    counts = list(sweep.fits) if sweep else []
    fitted = _from_sweep(sweep, f"{len(counts)} in this sweep, with {', '.join(map(str, counts))} classes.")
    return {
        "10. Tools of model comparison": (PARTLY, f"{methods.comparison(sweep)} Give your reasons.")
        if sweep
        else fitted,
        "11. Number of models fitted, with one class": (PARTLY, f"{fitted[1]} Add one class.")
        if counts[:1] > [1]
        else fitted,
        "12. Class sizes in every model": _from_sweep(sweep, "See the table Class sizes in every model."),
    }


def bayesian(fit: Posterior, shown: Mapping[str, Any]) -> Table:
    """The items of WAMBS and BARG. `shown` has the report's tables and figures."""
    nuts, summary = fit.method == "nuts", "See the table Parameters."
    mixture = isinstance(fit, MixtureFit)
    no_chains = (NOT_APPLICABLE, "The draws come from importance sampling.")
    items = {
        "Goals of the analysis": (AUTHOR, "State them."),
        "Likelihood": (DONE, "See Methods."),
        "Priors, understood and justified": (
            PARTLY,
            "See the table Priors. Say why they suit your question.",
        ),
        "Prior predictive check": (
            AUTHOR,
            "Use model.prior_predictive()." if mixture else "Draw from the priors of model.to_pymc().",
        ),
        "Software and seed": (DONE, f"{methods.software(fit)}, seed {fit.seed}."),
        "Traces": (PARTLY, "The figure Traces has the slowest; arviz.plot_trace(fit.idata) has all.")
        if nuts
        else no_chains,
        "R-hat and effective sample size": (DONE, f"{methods.convergence(fit)} {summary}"),
        "Doubled iterations": (AUTHOR, f"Refit with draws={2 * fit.points.shape[1]} and compare."),
        "Autocorrelation": (DONE, "The effective sample sizes allow for it.") if nuts else no_chains,
        "Smooth and plausible posteriors": (AUTHOR, "Look at arviz.plot_dist(fit.idata)."),
        "Posterior predictive checks": (DONE, "See Predictive checks.")
        if "checks" in shown
        else (AUTHOR, "Compare simulated with observed data."),
        "Other covariance priors, and diffuse priors": (
            AUTHOR,
            "Refit with model.update(priors=...) and compare.",
        ),
        "Sensitivity to the priors": _sensitivity(shown.get("sensitivity")),
        "Kind of interval": (DONE, f"95% {fit.interval} intervals."),
        "Decision rules and Bayesian interpretation": (
            AUTHOR,
            "State any thresholds, and read intervals as probabilities.",
        ),
        "Code": (AUTHOR, "The model's call is under Methods. Publish your script."),
    }
    source = "After WAMBS (Depaoli and van de Schoot 2017) and BARG (Kruschke 2021, doi:10.1038/s41562-021-01177-7)."
    return _table("Bayesian checklist", items, source)


def _sensitivity(table: Table | None) -> Answer:
    if table is None:
        return AUTHOR, "fit.prior_sensitivity() names the parameters that the priors move."
    moved = table.frame["prior"] > 0.05
    return DONE, f"Power-scaling the prior moves {moved.sum()} of {len(moved)} parameters. See {table.title}."
