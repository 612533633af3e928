"""What the fits of all mixtures offer: shares, memberships, risk factors and prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayesgmm.data.completions import Completions
from bayesgmm.data.formula import require_columns
from bayesgmm.data.grid import typical_values
from bayesgmm.errors import ModelError
from bayesgmm.inference.importance import Evidence
from bayesgmm.inference.relabel import Tally, tally_draws
from bayesgmm.inference.search import Mode
from bayesgmm.inference.target import Target
from bayesgmm.models.base import whole_number
from bayesgmm.models.extras import ScaleBlock
from bayesgmm.models.graph import CLASS
from bayesgmm.models.latent_classes import LatentClasses
from bayesgmm.models.outcome import Outcome
from bayesgmm.results import accuracy, classification
from bayesgmm.results.checks import PredictiveChecks
from bayesgmm.results.estimate import Estimate
from bayesgmm.results.fit import Diagnosis, Fit
from bayesgmm.results.fitting import without_priors
from bayesgmm.results.posterior import Posterior

_MOST_CHECKED = 30_000  # people in a predictive check
_HEAPED = 0.15  # the share of a continuous outcome at its minimum or maximum that calls for another family
COLUMNS = ["estimate", "lower", "upper"]


class ClassFit(Fit):
    """A fitted mixture."""

    model: LatentClasses
    flat_points: np.ndarray

    @property
    def working_model(self) -> LatentClasses:
        """The model in whose working coordinates the points are."""
        return self.model

    def spaced(self, count: int, *, repeat: bool = False) -> np.ndarray:
        """So many evenly spaced draws, or the estimate. Where there are fewer, they `repeat` if asked."""
        count = count if repeat else min(count, len(self.flat_points))
        return self.flat_points[np.linspace(0, len(self.flat_points) - 1, count).astype(int)]

    @property
    def shares(self) -> pd.Series:
        """Each class's share of the population: its membership probability, averaged over people."""
        return pd.Series(
            self.parameters["share"], pd.RangeIndex(1, self.model.classes + 1, name=CLASS), name="share"
        )

    def membership(self) -> pd.DataFrame:
        """Each person's class probabilities given their outcomes and covariates, indexed by id."""
        return self.model.by_id(self._membership_table(self.probabilities))

    @property
    def entropy(self) -> float:
        """Relative entropy: one for certain classes, zero for none. It should not choose their number."""
        return classification.relative_entropy(self.probabilities, self.model.weights)

    def classification(self) -> pd.DataFrame:
        """How well people are classified, by class.

        ``appa`` is the average posterior probability of those assigned to the class, ``occ`` the odds of
        correct classification, and ``above_0.7`` and the like the share of them whose probability is higher.
        """
        return classification.classification_table(self.probabilities, self.shares, self.model.weights)

    def curves_of(
        self, part: Outcome, times: Sequence[float] | np.ndarray | None, at: Mapping[str, Any] | None
    ) -> pd.DataFrame:
        """The expected values of one of the model's parts, by class and time, with 95% intervals."""
        at, name = dict(at or {}), f"{part.prefix}trajectory"
        for unknown in at.keys() - part.held.keys():
            raise ModelError(
                f"at= names {unknown!r}, but the curves depend only on {list(part.held)} and time."
            )
        grid = part.times if times is None else np.atleast_1d(np.asarray(times, float))
        inputs = part.grid_arrays(grid, at)
        table = self.describe(lambda points: self.target.report(points, inputs)[name], part.family.support)
        table.index = pd.MultiIndex.from_product(
            [range(1, part.classes + 1), grid], names=[CLASS, self.model.time]
        )
        return table.assign(**part.held | at).reset_index()

    def odds_ratios(self, reference: int | None = None) -> pd.DataFrame:
        """Odds of each class against the reference, per unit of each membership term, with 95% intervals.

        ``sparse`` marks a term that almost nobody in one of the two classes has (or lacks). A posterior's
        odds ratio then rests on the prior. Its ``estimate`` is the exponential of the mean log odds ratio.
        """
        membership, classes = self.model.assembly.membership, self.model.classes
        base = whole_number("reference", reference or membership.reference, 1, classes) - 1
        others = [k for k in range(classes) if k != base]
        names = [[k + 1 for k in others], membership.design.names[1:]]
        index = pd.MultiIndex.from_product(names, names=[CLASS, "term"])
        if index.empty:
            return pd.DataFrame(index=index, columns=["estimate", "lower", "upper", "sparse"])

        def contrasts(points: np.ndarray) -> np.ndarray:
            log_odds = np.insert(
                self.target.report(points)["membership"], membership.reference - 1, 0, axis=1
            )
            return (log_odds[:, others] - log_odds[:, [base]])[..., 1:]

        with np.errstate(over="ignore"):
            table = np.exp(self.describe(contrasts)[["estimate", "lower", "upper"]]).set_axis(index)
        x = membership.design.matrix(self.model.panel.filled().people)[:, 1:]
        known = self._known_terms()[:, 1:]
        high = x == x.max(axis=0)
        fewest = np.minimum(self.probabilities.T @ (high & known), self.probabilities.T @ (~high & known))
        sparse = (fewest < 1) & (high | (x == x.min(axis=0))).all(axis=0)
        table["sparse"] = (sparse[others] | sparse[base]).ravel()
        return table[(membership.free[others] | membership.free[base])[:, 1:].ravel()]

    def class_probabilities(self, at: pd.DataFrame | Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Class probabilities from the membership covariates alone, with 95% intervals.

        Parameters
        ----------
        at : DataFrame or dict, optional
            Covariate profiles; a dict of lists gives all their combinations. Other covariates are held at
            their mean or commonest level. By default, the profiles that occur, if they are at most 16.
        """
        membership, people = self.model.assembly.membership, self.model.panel.people
        names = membership.design.variables
        if self.model.classes == 1:
            raise ModelError("A model with one class has no class probabilities. Fit two or more.")
        if at is None:
            seen = people[names].dropna().drop_duplicates().sort_values(names)
            at = seen if names and 0 < len(seen) <= 16 else {}
        profiles = pd.DataFrame(index=[0])
        if isinstance(at, pd.DataFrame):
            profiles = at.reset_index(drop=True)
        elif at:
            profiles = pd.DataFrame(product(*map(np.atleast_1d, at.values())), columns=list(at))
        require_columns(profiles.columns, names, "at=")
        held = typical_values(self.model.panel, names, list(membership.design.levels))
        profiles = profiles.assign(**{k: v for k, v in held.items() if k not in profiles})
        x = membership.design.matrix(profiles)
        table = self.describe(
            lambda u: membership.probabilities(self.target.report(u)["membership"], x), "unit"
        )
        return pd.concat([profiles.merge(self.shares.index.to_frame(), how="cross"), table], axis=1)

    def _known_terms(self) -> np.ndarray:
        """People by membership columns: whether the covariates that make the column are known."""
        design, people = self.model.assembly.membership.design, self.model.panel.people
        uses = np.array([design.uses(name) for name in design.variables])
        return ~(people[design.variables].isna().to_numpy() @ uses)

    def predict(self, new: pd.DataFrame) -> pd.DataFrame:
        """Class probabilities of other people, from as much of their history as is known, indexed by id.

        People with no outcome yet get the probabilities that their covariates imply.
        """
        ids, parts = [], []
        for people, problem in self.working_model.new_problems(new):
            target = Target(problem)
            tally = Tally.empty(target, self.flat_points[0])
            tally_draws(target, self.flat_points, tally)
            ids.append(people)
            parts.append(tally.membership.T[target.pattern])
        return self.model.by_id(self._membership_table(np.concatenate(parts)), ids[0].append(ids[1:]))

    def _membership_table(self, probabilities: np.ndarray) -> pd.DataFrame:
        return classification.membership_table(probabilities)

    @cached_property
    def completions(self) -> Completions | None:
        """What the missing covariates may be, with their chances given each person's outcomes."""
        assembly, panel = self.working_model.assembly, self.model.panel
        if not assembly.gaps:
            return None
        completer = assembly.gaps.completer
        listed = completer.complete(completer.codes(panel.people))
        completed = panel.completed(listed.owner, completer.frame(panel.people, listed.owner, listed.codes))
        target = Target(assembly.problem(completed, np.ones(len(listed.owner))))
        chance = np.zeros(len(listed.owner))
        for point in (points := self.spaced(20)):
            terms = pd.Series(target.pointwise(point[None]).loglik[0, target.pattern] + listed.log_weight)
            odds = np.exp(terms - terms.groupby(listed.owner).transform("max")).to_numpy()
            chance += odds / np.bincount(listed.owner, odds)[listed.owner]
        return replace(listed, chance=chance / len(points))

    def simulate(self, data: pd.DataFrame | None = None, seed: int | None = None) -> pd.DataFrame:
        """Simulate a data set from `parameters`; see `GrowthMixture.simulate`."""
        model = self.model
        if data is None:
            return model.simulated_table(
                model.simulation(self.completions), model.data, self.parameters, seed
            )
        return model.simulate(self.parameters, data, seed)

    def checks_of(self, part: Outcome, draws: int, seed: int | None) -> PredictiveChecks:
        """The predictive checks of one of the model's outcomes."""
        values = self.target.report(self.spaced(whole_number("draws", draws, 100, 100_000), repeat=True))
        rng = np.random.default_rng(self.seed if seed is None else seed)
        panel = self.model.panel
        if self.n_subjects > _MOST_CHECKED and not panel.gaps:
            panel = panel.take(np.sort(rng.choice(self.n_subjects, _MOST_CHECKED, replace=False)))
        simulation = self.model.simulation(self.completions, panel)
        return PredictiveChecks(simulation, panel, values, rng, self.model.parts.index(part))

    @cached_property
    def quadrature_error(self) -> float:
        """How far more quadrature nodes would move the log-likelihood; zero where none are needed."""
        return accuracy.error(self.working_model, self.spaced(8))

    def diagnose(self) -> Diagnosis:
        diagnosis = super().diagnose()  # type: ignore[safe-super]
        self._check_classes(diagnosis)
        for part in self.model.parts:
            _check_heaps(part, diagnosis)
            self._check_spikes(part, diagnosis)
        accuracy.check(self.working_model, self.quadrature_error, diagnosis)
        if len(sparse := self.odds_ratios().query("sparse")):
            listed = "; ".join(f"{term} in class {k}" for k, term in sparse.index)
            effect = "rest on the prior" if isinstance(self, Posterior) else "are unstable"
            diagnosis.notes.append(
                f"These odds ratios {effect}, as almost nobody in a class has or lacks the factor: {listed}."
            )
        return diagnosis

    def _check_spikes(self, part: Outcome, diagnosis: Diagnosis) -> None:
        """With rare events, the likelihood gains a little from a class that stands for a few at one time."""
        curves = self.parameters[f"{part.prefix}trajectory"]
        if part.family.measure != "probability" or part.family.support == "real" or len(part.times) < 6:
            return
        people = self.probabilities.sum(axis=0) @ self.model.merge(part)
        events = curves.max(axis=1) * people * np.exp(part.family.offset(part.panel)).mean()
        smooth = "" if isinstance(self, Posterior) else " The priors of fit() keep curves smooth."
        for k in np.flatnonzero((curves.max(axis=1) > 0.95 * curves.sum(axis=1)) & (events > 1)).tolist():
            diagnosis.problems.append(
                f"Class {k + 1}'s curve of {part.panel.roles.outcome} is a spike at {self.model.time} "
                f"{part.times[curves[k].argmax()]:g}, which fits about {events[k]:.0f} events and is no trajectory. "
                f"Lower its degree with orders=, or fit fewer classes.{smooth}"
            )

    def _check_classes(self, diagnosis: Diagnosis) -> None:
        classification.check_classes(self.probabilities, diagnosis)

    def class_sections(self) -> list[tuple[str, pd.DataFrame]]:
        """The part of `sections` on the sizes of the classes."""
        classes = self.table("share")[COLUMNS].rename(columns={"estimate": "share"})
        classes = classes.join(self.classification()[["assigned", "appa", "occ"]])
        return [(f"Classes, with 95% {self.interval} intervals (entropy {self.entropy:.2f})", classes)]

    def sections(self) -> list[tuple[str, pd.DataFrame]]:
        sections, summary = self.class_sections(), self.summary()[COLUMNS]
        hidden = ["share[", "membership["]
        for part in self.model.assembly.parts:
            curves = pd.DataFrame(self.parameters[f"{part.prefix}trajectory"], columns=part.times.round(3))
            curves = curves.iloc[:, np.unique(np.linspace(0, len(part.times) - 1, 8).round().astype(int))]
            curves = curves.set_axis(pd.RangeIndex(1, part.classes + 1, name=CLASS)).rename(
                columns="{:.7g}".format
            )
            title = f"Expected {part.panel.roles.outcome}" if part.scored else "Chance of dropping out"
            sections.append((title + part.conditions(), curves.rename_axis(columns=self.model.time)))
            hidden += [f"{part.prefix}coef["] * part.scored
            hidden += [f"{part.prefix}zero_coef"] * (f"{part.prefix}zero_share" in self.parameters)
        return [
            *sections,
            (
                f"Odds ratios against class {self.model.assembly.membership.reference}",
                self.odds_ratios()[COLUMNS],
            ),
            ("Other parameters (summary() has all)", summary[~summary.index.str.startswith(tuple(hidden))]),
        ]


def _check_heaps(part: Outcome, diagnosis: Diagnosis) -> None:
    y = part.panel.y
    for end, value in (("minimum", y.min()), ("maximum", y.max())):
        if part.family.measure == "density" and (y == value).sum() >= max(_HEAPED * len(y), 5):
            diagnosis.problems.append(
                f"{(y == value).mean():.0%} of {part.panel.roles.outcome!r} is at its {end}, {value:g}, which normal "
                "errors cannot produce and which can pose as a class. Use a censored normal or a count family."
            )


class ClassEstimate(ClassFit, Estimate):
    """A mixture fitted by maximum likelihood, with as many quadrature nodes as it needs."""

    model: LatentClasses

    def __init__(self, model: LatentClasses, target: Target, modes: Sequence[Mode], seed: int) -> None:
        super().__init__(*accuracy.settled(model, target, modes, seed), seed)

    @property
    def flat_points(self) -> np.ndarray:  # type: ignore[override]
        return self.point[None]

    @cached_property
    def working_model(self) -> LatentClasses:
        return without_priors(self.model)

    def _name_boundaries(self, diagnosis: Diagnosis) -> None:
        """A family's parameter at its limit says that a simpler family will do, and is no collapsed variance."""
        super()._name_boundaries(own := Diagnosis())
        blocks = {part.prefix + block.name: block for part in self.model.parts for block in part.extras}
        limits = {
            name: b.spec.limit for name, b in blocks.items() if isinstance(b, ScaleBlock) and b.spec.limit
        }
        reached = [
            name
            for name, reported in self.target.graph.reported.items()
            if reported.in_summary
            and reported.support in ("positive", "correlation")
            and self.table(name)["se"].isna().any()
        ]
        diagnosis.problems += [] if set(reached) <= set(limits) else own.problems
        diagnosis.notes += own.notes
        diagnosis.notes += [
            f"Where {name} has no interval, {limits[name]}." for name in reached if name in limits
        ]


class ClassPosterior(ClassFit, Posterior):
    """A mixture's posterior."""

    model: LatentClasses

    def log_evidence(self) -> Evidence:
        if self.target.graph.scored is not None:
            raise ModelError(
                "The evidence would hold the likelihood of the dropout or of the incomplete covariates, so it could "
                "not be compared with other fits'. Use loo(), waic() or bic, which score the outcomes alone."
            )
        return super().log_evidence()
