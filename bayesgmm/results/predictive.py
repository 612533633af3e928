"""Prior and posterior predictive draws of a growth mixture."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bayesgmm.errors import ModelError
from bayesgmm.inference.target import Target, by_point
from bayesgmm.models.base import whole_number
from bayesgmm.models.mixture import GrowthMixture
from bayesgmm.models.rows import Simulation
from bayesgmm.results.posterior import dataset

_MOST_VALUES = 100_000_000


def prior_points(target: Target, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draws from the prior, in the working coordinates."""
    model, tensors = target.graph.model, []
    for free in target.graph.free.values():
        transform = model.rvs_to_transforms[free.variable]
        tensors.append(
            transform.forward(free.variable, *free.variable.owner.inputs) if transform else free.variable
        )
    parts = pm.draw(tensors, draws, random_seed=rng, mode="FAST_COMPILE")
    return (np.hstack([np.reshape(part, (draws, -1)) for part in parts]) - target.centre) / target.unit


def prior_predictive(model: GrowthMixture, draws: int, seed: int | None) -> xr.DataTree:
    """Groups ``prior``, ``prior_predictive`` and ``observed_data``."""
    rng, target = np.random.default_rng(seed), Target(model.problem())
    values = target.report(prior_points(target, whole_number("draws", draws, 1, 100_000), rng))
    return predictive(model, model.simulation(), "prior", values, rng)


def predictive(
    model: GrowthMixture,
    simulation: Simulation,
    kind: str,
    values: Mapping[str, np.ndarray],
    rng: np.random.Generator,
) -> xr.DataTree:
    """New classes, random effects and outcomes for the model's visits, one set for each draw of `values`.

    Under a dropout model, visits that never took place have negative row numbers, and missed ones hold NaN.
    """
    panel, draws = simulation.panel, len(values["share"])
    if draws * len(panel.y) > _MOST_VALUES:
        raise ModelError(
            f"draws={draws} of {len(panel.y):,} rows is too many. Use {_MOST_VALUES // len(panel.y)}."
        )
    order, index = np.argsort(panel.frame.index), panel.frame.index
    runs = (simulation(each, rng) for each in by_point(values))
    outcomes = np.array([pd.Series(run.outcomes[0], run.rows[0]).reindex(order).to_numpy() for run in runs])
    observed = np.where(index < 0, np.nan, panel.y)[order]
    parameters = dataset(model.problem().graph, {k: v[None] for k, v in values.items()})
    coords, simulated = {"row": index[order]}, {model.outcome: (("chain", "draw", "row"), outcomes[None])}
    groups = {
        kind: parameters,
        f"{kind}_predictive": xr.Dataset(simulated, {**parameters[["chain", "draw"]].coords, **coords}),
        "observed_data": xr.Dataset(
            {model.outcome: ("row", observed if index.min() < 0 else observed.astype(outcomes.dtype))}, coords
        ),
    }
    return xr.DataTree.from_dict(groups)
