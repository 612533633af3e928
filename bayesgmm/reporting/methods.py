"""A methods paragraph, and the call that builds the model."""

import inspect
from typing import Any

import numpy as np

from bayesgmm.data.panel import left_out_text
from bayesgmm.inference.convergence import worst
from bayesgmm.models.base import Model
from bayesgmm.models.latent_classes import LatentClasses
from bayesgmm.models.priors import Prior
from bayesgmm.results.estimate import Estimate
from bayesgmm.results.fit import Fit
from bayesgmm.results.outputs import versions
from bayesgmm.results.posterior import Posterior
from bayesgmm.selection.sweep import ClassSweep

_FAMILIES = {
    "bernoulli": "Bernoulli",
    "poisson": "Poisson",
    "zip": "zero-inflated Poisson",
    "zinb": "zero-inflated negative binomial",
    "student_t": "Student-t",
    "ordinal": "ordinal (cumulative logit)",
}


def call(value: Any) -> str:
    """Python that builds a model, or one of its arguments."""
    if isinstance(value, Model):
        defaults = inspect.signature(type(value)).parameters
        given = {name: call(each) if name != "data" else name for name, each in value.arguments.items()}
        lines = [
            f"    {name}={text},\n" for name, text in given.items() if text != repr(defaults[name].default)
        ]
        return f"{type(value).__name__}(\n{''.join(lines)})"
    if isinstance(value, Prior):
        parameters = (f"{name}={each.tolist()}" for name, each in value.parameters.items())
        return f"Prior({value.distribution!r}, {', '.join(parameters)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {call(each)}" for key, each in value.items()) + "}"
    return repr(value.tolist() if hasattr(value, "tolist") else value)


def software(result: object) -> str:
    """The software that made a result, in words."""
    used = versions(result)
    return f"bayesgmm {used['bayesgmm']} (PyMC {used['PyMC']}, JAX {used['JAX']})"


def paragraph(fit: Fit, sweep: ClassSweep | None = None) -> str:
    """What was fitted to whom, and how."""
    model = fit.model
    said = _growth(model) if isinstance(model, LatentClasses) else [_general(model)]
    if model.left_out:
        said.append(f"We left out {left_out_text(model.left_out)}.")
    said += [missing_data(model), estimation(fit)]
    said.append(f"Intervals are 95% {fit.interval} intervals.")
    if sweep:
        said.append(comparison(sweep))
    return " ".join([*said, f"We used {software(sweep or fit)}, with seed {fit.seed}."])


def _general(model: Model) -> str:
    kind = {"SEM": "a structural equation model", "MixedResponse": "a general location model"}
    return f"We fitted {kind.get(type(model).__name__, 'the model below')} to {len(model.ids):,} people."


def _growth(model: LatentClasses) -> list[str]:
    times = model.panel.times
    counts = " by ".join(str(part.classes) for part in model.parts if part.own_class is not None)
    observed = " and ".join(
        f"{len(part.panel.frame):,} observations of {part.panel.roles.outcome}" for part in model.parts
    )
    said = [
        f"We fitted a {getattr(model, 'title', 'growth mixture').lower()} with {counts or model.classes} "
        f"class{'es' * (model.classes > 1)} to {observed} on {len(model.ids):,} people, at {model.time} "
        f"{times.min():g} to {times.max():g}.",
        families(model),
        shape(model),
        variation(model),
        covariates(model),
    ]
    return said + [f"People were weighted by {model.arguments['weights']}."] * model.weighted


def families(model: LatentClasses) -> str:
    """Each outcome's distribution, with the options that are not the default."""
    said = []
    for part in model.parts:
        family, defaults = part.family, inspect.signature(type(part.family)).parameters
        options = [
            f"{name} = {getattr(family, name)}"
            for name, each in defaults.items()
            if getattr(family, name) != each.default
        ]
        kind = _FAMILIES.get(family.name, family.name.replace("_", " "))
        said.append(f"{part.panel.roles.outcome} was {kind}" + f" ({', '.join(options)})" * bool(options))
    return f"Given the class, {' and '.join(said)}."


def shape(model: LatentClasses) -> str:
    """The terms of the curves."""
    said = [
        f"the {part.family.predictor} of {part.panel.roles.outcome} followed the terms {part.curve.design.terms.strip()}"
        for part in model.parts
    ]
    orders = model.arguments["orders"]
    return f"In each class, {', and '.join(said)}" + (
        "." if orders is None else f", with degrees {call(orders)}."
    )


def variation(model: LatentClasses) -> str:
    """How people vary within a class."""
    said = []
    for part in model.parts:
        if random := part.random:
            tied = "proportional between classes" if random.dims else "shared by all classes"
            said.append(
                f"For {part.panel.roles.outcome}, normal random effects ({', '.join(random.design.names)}) had a "
                f"covariance {'free in each class' if random.copies > 1 else tied}."
            )
            said += ["They were integrated out by adaptive quadrature."] * bool(part.quadrature)
    return " ".join(said) or "There were no random effects, so people in a class shared its curve."


def covariates(model: LatentClasses) -> str:
    """Where covariates entered."""
    design, said = model.assembly.membership.design, []
    if design.variables and model.classes > 1:
        said.append(
            f"Class membership followed a multinomial logit on {design.terms}, estimated jointly with the curves."
        )
    if shared := model.arguments["shared"]:
        said.append(f"These terms had one coefficient for all classes: {str(shared).strip('~ ')}.")
    said += [
        f"Curves of {part.panel.roles.outcome} are shown{part.conditions()}."
        for part in model.parts
        if part.held
    ]
    return " ".join(said) or "No covariates were used."


def missing_data(model: Model) -> str:
    """How gaps were handled."""
    parts = model.assembly.parts if isinstance(model, LatentClasses) else []
    dropout = next((part.curve.design.terms for part in parts if not part.scored), None)
    text = (
        f"Dropout was modelled jointly, with log odds that followed {dropout}. Other gaps were taken as missing at random."
        if dropout
        else "All observed outcomes entered the likelihood, which assumes that the others are missing at random."
    )
    if isinstance(model, LatentClasses) and model.panel.gaps:
        text += f" People who lacked {' or '.join(model.panel.gaps)} were kept, by integrating over the missing values."
    return text


def estimation(fit: Fit) -> str:
    """How the estimates were found."""
    if isinstance(fit, Estimate):
        starts = sum(mode.starts for mode in fit.modes)
        return (
            f"We maximised the likelihood from {starts} starts, of which {fit.modes[0].starts} reached the best value "
            f"(log L = {fit.loglik:.2f}, {fit.n_params} parameters)."
        )
    assert isinstance(fit, Posterior)
    (chains, draws, _), given = fit.points.shape, list(fit.model.priors.given)
    priors = "the default weakly informative priors" + f", except for {', '.join(given)}" * bool(given)
    how = (
        f"the No-U-Turn sampler drew {chains} chains of {draws:,} after warm-up, started near the posterior modes"
        if fit.method == "nuts"
        else f"we resampled {chains * draws:,} draws from a Laplace approximation by Pareto-smoothed importance weights"
    )
    relabelled = " Draws were relabelled by whom their classes held." * (fit.model.classes > 1)
    return f"Under {priors}, {how}.{relabelled} {convergence(fit)}"


def convergence(fit: Posterior) -> str:
    """The worst diagnostics."""
    rhat, ess = worst(fit.sample.diagnostics)
    return (
        f"R-hat was at most {np.ceil(1000 * rhat) / 1000:.3f} and the bulk effective sample size at least "
        f"{int(ess):,}" + f", with {fit.divergences} divergent transitions" * (fit.method == "nuts") + "."
    )


def comparison(sweep: ClassSweep) -> str:
    """How the number of classes was chosen."""
    criterion = "LOO" if sweep.table.loc[sweep.table["excluded"] == "", "bic"].isna().all() else "BIC"
    return (
        f"We compared models with {', '.join(map(str, sweep.fits))} classes by {criterion}, counting people as the "
        "sample size and setting aside fits with empty or indistinguishable classes."
    )
