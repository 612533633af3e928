"""Fits of groups of people. A group is a weight vector over patterns, so one compiled program serves all."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched

import numpy as np

from bayesgmm.errors import ModelError
from bayesgmm.inference.optimise import ascend, inverse
from bayesgmm.inference.search import SAME, Search
from bayesgmm.inference.target import Objective, Target, by_point
from bayesgmm.models.base import Model
from bayesgmm.results.fitting import without_priors
from bayesgmm.trees.constraints import Constraints
from bayesgmm.trees.parameters import Parameters, split_space

NONE = np.zeros(0, int)
_FLAT = 0.02  # the curvature below which an estimate has run to a boundary
_WIDE, _NARROWING = 20_000, 8  # a target of this many patterns is narrowed by this factor


@dataclass
class Group:
    """Some people, as positions in the model's ids, and their fit. `loglik` is -inf if the fit failed."""

    fitter: "Fitter"
    people: np.ndarray
    point: np.ndarray
    loglik: float

    @property
    def weights(self) -> np.ndarray:
        return self.fitter.model.weights[self.people]

    @cached_property
    def curvature(self) -> np.ndarray:
        """Minus the Hessian of the group's log-likelihood."""
        target = self.fitter.target
        return np.nan_to_num(
            target.curvature(target.objective(self.fitter.mass(self.people)[None]), self.point)
        )

    @cached_property
    def metric(self) -> np.ndarray:
        """The inverse curvature of one person's log-likelihood, which starts the fits of subgroups."""
        return inverse(self.curvature, 0.5, self.fitter.space) * self.weights.sum()

    @cached_property
    def flat(self) -> np.ndarray:
        """Columns along which the estimate has run to a boundary, or the group's data say nothing."""
        roots, axes = np.linalg.eigh(self.space.T @ self.curvature @ self.space)
        return self.space @ axes[:, np.abs(roots) < _FLAT]

    @cached_property
    def slopes(self) -> np.ndarray:
        """Reported parameters by working coordinates."""
        return self.fitter.parameters.slopes(self.point)

    @cached_property
    def space(self) -> np.ndarray:
        """Columns that span the directions which global invariance leaves free."""
        everything, fixed = self.fitter.space, self.fitter.fixed
        return split_space(self.slopes[fixed], everything)[1] if len(fixed) else everything

    @cached_property
    def scores(self) -> np.ndarray:
        """People by working coordinates: the gradient of each person's log-likelihood."""
        target = self.fitter.target
        return np.nan_to_num(target.scores(self.point)[self.fitter.pattern[self.people]], posinf=0, neginf=0)

    def narrowed(self) -> "Group":
        """The same fit on a target of fewer people, if this group is a small part of a large one."""
        target = self.fitter.target
        if len(target.weights) < _WIDE or len(self.people) > len(target.pattern) // _NARROWING:
            return self
        # Others fill it up, so that all targets of one generation have one size and share compiled code.
        others = np.delete(np.arange(len(self.fitter.pattern)), self.people)
        people = np.sort(
            np.append(self.people, others[: len(target.pattern) // _NARROWING - len(self.people)])
        )
        fitter = copy(self.fitter)
        fitter.target, fitter.pattern = (
            Target(without_priors(fitter.model).problem(people)),
            np.zeros_like(fitter.pattern),
        )
        fitter.pattern[people] = fitter.target.pattern
        return replace(self, fitter=fitter)

    def count(self, parameters: np.ndarray) -> int:
        """The degrees of freedom in some parameters, or in all if none is named."""
        return (split_space(self.slopes[parameters], self.space)[0] if len(parameters) else self.space).shape[
            1
        ]


#: A fitted group from which to start, and cells of people.
type Division = tuple[Group, Sequence[np.ndarray]]


class Fitter:
    """Maximum likelihood in groups, with the parameters `fixed` held at their values at `anchor`."""

    #: The gain in log-likelihood at which a fit stops.
    tolerance = 1e-6

    def __init__(
        self, model: Model, target: Target, parameters: Parameters, fixed: np.ndarray, anchor: np.ndarray
    ) -> None:
        self.model, self.target, self.parameters, self.fixed = model, target, parameters, fixed
        # A model of missing covariates stays as it is at the root: its changes are no reason to split.
        graph, coordinates = target.graph, np.arange(target.size)
        held = [n for name in graph.unscored for n in coordinates[graph.slices[name]]]
        self.space = np.delete(np.eye(target.size), held, axis=1)
        self._anchor, self.pattern = anchor, target.pattern
        self.fixed_at = parameters.values(anchor[None])[0, fixed] if len(fixed) else np.zeros(0)

    def mass(self, people: np.ndarray) -> np.ndarray:
        """The weight that some people give each pattern."""
        return np.bincount(self.pattern[people], self.model.weights[people], len(self.target.weights))

    def logliks(self, points: np.ndarray, which: np.ndarray, people: np.ndarray) -> np.ndarray:
        """People's log-likelihoods at the points that `which`, of anything by people, gives them."""
        logliks, first = np.empty(which.shape), 0
        patterns = np.broadcast_to(self.pattern[people], which.shape)
        for chunk in self.target.pointwise_chunks(points):
            own = (which >= first) & (which < first + len(chunk.loglik))
            logliks[own], first = chunk.loglik[which[own] - first, patterns[own]], first + len(chunk.loglik)
        return logliks

    def fit(self, parent: Group, groups: Sequence[np.ndarray]) -> list[Group]:
        """Fit each group by itself, starting from the parent's estimate."""
        return [cells[0] for cells in self.fit_jointly([(parent, [people]) for people in groups])]

    def searched(self, parent: Group, group: Group, rng: np.random.Generator) -> Group:
        """A mixture's fit, or a better one that a search finds, with its classes matched to the parent's.

        A climb from the parent's estimate cannot revive a class that has no members in the group.
        """
        if self.target.classes == 1:
            return group
        mass = self.mass(group.people)
        search = Search(Target(self.target.problem.reweighted(mass)), self.model.degenerate, 0.0, rng)
        try:
            found = search.run(4 * self.target.classes, patience=1)[0].point
        except ModelError:
            return group
        old, new = self.target.pointwise(np.array([parent.point, found])).probabilities
        found = search.symmetry.matrix(search.symmetry.match((old * mass @ new.T)[None])[0]) @ found
        start = parent.point + self.space @ self.space.T @ (found - parent.point)
        (points,), (loglik,) = self._climb([parent], mass[None, None], [start], NONE)
        return Group(self, group.people, points[0], float(loglik)) if loglik > group.loglik + SAME else group

    def fit_jointly(self, divisions: Sequence[Division], equal: np.ndarray = NONE) -> list[list[Group]]:
        """Fit the cells of each division, with the parameters `equal` alike in them.

        All divisions have the same number of cells. Each cell is given an even share of the log-likelihood.
        """
        fits = []
        for batch in batched(divisions, max(1, self.target.batch // len(divisions[0][1]))):
            parents = [parent for parent, _ in batch]
            masses = np.array([[*map(self.mass, cells)] for _, cells in batch])
            points, logliks = self._climb(parents, masses, [parent.point for parent in parents], equal)
            # An estimate on a boundary cannot leave it by itself, so a second start lies inside.
            if again := [n for n, parent in enumerate(parents) if parent.flat.size]:
                own = [parents[n] for n in again]
                tries = self._climb(
                    own,
                    masses[again],
                    [each.point - each.flat @ each.flat.T @ each.point for each in own],
                    equal,
                )
                for n, point, loglik in zip(again, *tries, strict=True):
                    if loglik > logliks[n] + 1e-4:
                        points[n], logliks[n] = point, loglik
            for (_, cells), own_points, loglik in zip(batch, points, logliks.tolist(), strict=True):
                fits.append(
                    [Group(self, *pair, loglik / len(cells)) for pair in zip(cells, own_points, strict=True)]
                )
        return fits

    def _climb(
        self, parents: list[Group], masses: np.ndarray, starts: list[np.ndarray], equal: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Points (divisions by cells by coordinates) and log-likelihoods.

        Constraints enter through a singular metric. If they prove curved, a second climb follows the curve.
        """
        count, cells, _ = masses.shape
        constraints = Constraints(
            self.parameters, self.fixed, self.fixed_at, equal, masses.shape[1], self.units
        )
        objective, points = self._objective(masses), np.tile(starts, cells)
        sizes = zip(parents, masses.sum(axis=2), strict=True)
        metrics = np.array([np.kron(np.diag(1 / own), parent.metric) for parent, own in sizes])
        climb = partial(ascend, iterations=500, tolerance=self.tolerance)
        if not constraints:
            ascent = climb(objective, points, metrics)
        else:
            slopes = np.array([[parent.slopes] * cells for parent in parents])
            corrections, metrics = constraints.linearised(slopes, metrics)
            points = constraints.restored(points, corrections)[0]
            ascent = climb(objective, points, metrics)
            if not constraints.hold(ascent.points[np.isfinite(ascent.values)]).all():
                ascent = climb(constraints.along(objective, corrections), points, metrics)
                ascent = ascent._replace(points=constraints.restored(ascent.points, corrections)[0])
        points, sound = ascent.points.reshape(count, cells, -1), ascent.converged
        reported = self.parameters.target.report(points.reshape(count * cells, -1))
        for n, values in enumerate(by_point(reported)):
            sound[n // cells] &= not self.model.degenerate(values)
        return points, np.where(sound, ascent.values, -np.inf)

    def _objective(self, masses: np.ndarray) -> Objective:
        """The sum over a division's cells, as a function of their points side by side."""
        target, cells = self.target, masses.shape[1]
        if cells == 1:
            return target.objective(masses[:, 0])
        by_cell = [target.objective(masses[:, cell]) for cell in range(cells)]

        def evaluate(points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            parts = [each(own, rows) for each, own in zip(by_cell, np.hsplit(points, cells), strict=True)]
            return np.sum([part[0] for part in parts], axis=0), np.hstack([part[1] for part in parts])

        return evaluate

    @cached_property
    def units(self) -> np.ndarray:
        """How far a step of one in the working coordinates moves each parameter."""
        return np.maximum(np.linalg.norm(self.parameters.slopes(self._anchor), axis=1), 1e-300)
