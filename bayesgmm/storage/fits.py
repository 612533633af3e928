"""The state of a fit, beside its model."""

from dataclasses import asdict
from pkgutil import resolve_name
from typing import Any

import numpy as np
import xarray as xr

from bayesgmm.inference.relabel import Tally
from bayesgmm.inference.sampler import Sample
from bayesgmm.inference.search import Mode
from bayesgmm.inference.target import Target
from bayesgmm.models.base import Model
from bayesgmm.results import fitting
from bayesgmm.results.estimate import Estimate
from bayesgmm.results.posterior import Posterior, dataset
from bayesgmm.storage.points import checksum, verified

_SUMS = ("probabilities", "origin", "loglik", "squares", "log_sum")


def pack(fit: Estimate | Posterior) -> tuple[dict[str, Any], xr.DataTree]:
    """What `unpack` needs, and the groups that ArviZ reads."""
    state = {"model": fit.model, "seed": fit.seed}
    if isinstance(fit, Estimate):
        values = {name: value[None, None] for name, value in fit.parameters.items()}
        state |= {
            "modes": [asdict(mode) for mode in fit.modes],
            "checksum": checksum(fit.target, fit.point[None]),
        }
        return state, xr.DataTree.from_dict({"estimate": dataset(fit.target.graph, values)})
    tally, pattern, groups = fit.sample.tally, _patterns_by_id(fit.model, fit.target), fit.idata.copy()
    state |= {
        "points": fit.points,
        "checksum": checksum(fit.target, fit.flat_points),
        "sums": {name: getattr(tally, name)[..., pattern] for name in _SUMS},
        "summed": tally.count,
        "method": fit.method,
        "mode_shares": fit.mode_shares,
        "notes": fit.notes,
    }
    if "mle" in vars(fit):
        state["mle"], groups["mle"] = pack(fit.mle)
    return state, groups


def unpack(state: dict[str, Any], groups: xr.DataTree) -> Estimate | Posterior:
    """The fit that `pack` was given."""
    return _estimate(state, groups) if "modes" in state else _posterior(state, groups)


def _estimate(state: dict[str, Any], groups: xr.DataTree) -> Estimate:
    model, modes = state["model"], [Mode(**mode) for mode in state["modes"]]
    target = Target(fitting.without_priors(model).problem())
    modes[0].point = verified(target, modes[0].point[None], _draws(groups["estimate"]), state["checksum"])[0]
    return fitting.estimate(model, target, modes, state["seed"])


def _posterior(state: dict[str, Any], groups: xr.DataTree) -> Posterior:
    model, (chains, draws, size) = state["model"], state["points"].shape
    target = Target(model.problem())
    points = verified(
        target, state["points"].reshape(-1, size), _draws(groups["posterior"]), state["checksum"]
    )
    sums = {name: np.zeros((*by_id.shape[:-1], len(target.weights))) for name, by_id in state["sums"].items()}
    for name, by_pattern in sums.items():
        by_pattern[..., _patterns_by_id(model, target)] = state["sums"][name]
    statistics = {str(name): value.to_numpy() for name, value in groups["sample_stats"].data_vars.items()}
    sample = Sample(target, points.reshape(chains, draws, -1), Tally(state["summed"], **sums), statistics)
    kind = resolve_name(model.results["fit"])
    fit = kind(model, sample, state["seed"], state["method"], state["mode_shares"], state["notes"])
    if "mle" in state:
        fit.mle = _estimate(state["mle"], groups.children["mle"])
    return fit


def _patterns_by_id(model: Model, target: Target) -> np.ndarray:
    """Each person's pattern, in the order of the ids, which no later version can change."""
    return target.pattern[model.id_order]


def _draws(group: Any) -> dict[str, np.ndarray]:
    return {name: value.to_numpy().reshape(-1, *value.shape[2:]) for name, value in group.data_vars.items()}
