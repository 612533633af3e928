"""What is known of the people in one node: estimates, intervals, curves and a posterior."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from bayesgmm.errors import ModelError
from bayesgmm.inference.sampler import Settings
from bayesgmm.inference.search import Mode
from bayesgmm.inference.symmetry import Symmetry
from bayesgmm.inference.target import Target
from bayesgmm.models.mixture import GrowthMixture
from bayesgmm.models.sem.model import SEM
from bayesgmm.results.estimate import FLAT, Estimate
from bayesgmm.results.fitting import sample_posterior
from bayesgmm.trees.fitter import Group
from bayesgmm.trees.parameters import unit_rows
from bayesgmm.trees.predictors import TreeModel


def reported(group: Group) -> Mapping[str, np.ndarray]:
    """The reported quantities of a group, with a leading axis of one. Class shares average over its people."""
    return group.fitter.target.report(group.point[None], {"weight": group.fitter.mass(group.people)})


def estimates(group: Group) -> np.ndarray:
    """The parameters; NaN for those that the group's data do not fix, such as the mean of an absent state."""
    values = group.fitter.target.graph.flatten(reported(group))[0]
    if group.flat.size:
        values[np.linalg.norm(group.slopes @ group.flat, axis=1) > 0.05 * group.fitter.units] = np.nan
    return values


class GroupEstimate(Estimate):
    """A group's fit, for its Wald intervals. They take globally invariant parameters as known."""

    def __init__(self, group: Group) -> None:
        fitter = group.fitter
        target = Target(fitter.target.problem.reweighted(fitter.mass(group.people)))
        super().__init__(fitter.model, target, [Mode(group.point, group.loglik, 1, None)], 0)
        self.group = group

    @cached_property
    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        group = self.group
        roots, axes = np.linalg.eigh(group.space.T @ group.curvature @ group.space)
        axes, firm = group.space @ axes, roots > FLAT
        root = axes[:, firm] / np.sqrt(roots[firm])
        if self.model.weighted:
            root = root @ np.linalg.qr(group.scores * group.weights[:, None] @ root, mode="r").T
        return root, axes[:, ~firm]

    def parameter_table(self) -> pd.DataFrame:
        """As ``summary()``, under the tree's names."""
        table = self.summary().set_axis(pd.Index(self.group.fitter.parameters.names, name="parameter"))
        table.iloc[np.linalg.norm(unit_rows(self.group.slopes) @ self.group.space, axis=1) < 1e-6, 1:] = (
            np.nan
        )
        return table.assign(estimate=estimates(self.group))


def with_invariance(model: TreeModel, fixed: dict[str, float]) -> TreeModel:
    """The model with its globally invariant parameters fixed."""
    if not fixed:
        return model
    if not isinstance(model, SEM) or fixed.keys() - set(model.table.names):
        raise ModelError(
            f"Only an SEM's free parameters can stay fixed outside the tree, and not {list(fixed)}. Use summary(), "
            "or grow the tree without global_invariance."
        )
    priors = {name: prior for name, prior in model.priors.given.items() if name not in fixed}
    return model.update(fixed={**(model.arguments["fixed"] or {}), **fixed}, priors=priors)


def own_model(model: TreeModel, people: np.ndarray) -> TreeModel:
    """The same specification on some people's rows."""
    if isinstance(model, GrowthMixture):
        return model.update(data=model.data[model.data[model.subject].isin(model.ids[people])])
    kinds = {} if isinstance(model, SEM) else {"categorical": model.categorical}
    return model.update(data=model.data.iloc[np.sort(model.cases.rows[people])], **kinds)


def posterior_table(
    model: TreeModel, group: Group, seed: int, method: str, settings: Settings
) -> pd.DataFrame:
    """A group's posterior summary under the priors of the whole model, with the classes numbered as in its estimate."""
    problem, people = model.problem(), group.people
    weights = np.bincount(people, model.weights[people], len(model.ids))
    target = Target(problem.reweighted(np.bincount(problem.pattern, weights, len(problem.weights))))
    fit = sample_posterior(model, target, seed, method, settings, weights=weights)
    if model.classes > 1:
        own = group.fitter.target.pointwise(group.point[None]).probabilities[0][
            :, group.fitter.pattern[people]
        ]
        agreement = own @ fit.probabilities[people]
        fit = fit.renumbered(Symmetry(target.graph, model.classes).match(agreement[None])[0])
    return fit.summary()
