"""What mixtures of one outcome and of several have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesgmm.data.completions import Completions
from bayesgmm.data.formula import require_columns
from bayesgmm.data.panel import Panel, left_out_text, require_frame
from bayesgmm.errors import DataError, ModelError
from bayesgmm.models import reading
from bayesgmm.models.assembly import Assembly
from bayesgmm.models.base import Model
from bayesgmm.models.dropout import Dropout
from bayesgmm.models.graph import Problem
from bayesgmm.models.outcome import Outcome, Specification
from bayesgmm.models.rows import Simulation, checked_values


class LatentClasses(Model):
    """People who each belong to one class throughout, seen on one or more outcomes.

    Attributes
    ----------
    panel : Panel
        The rows used.
    assembly : Assembly
        The model's frozen parts.
    """

    data: pd.DataFrame
    subject: str
    time: str
    panel: Panel
    assembly: Assembly

    def _read(
        self, specs: Sequence[Specification], member_terms: Sequence[str]
    ) -> list[tuple[Specification, Panel]]:
        """Set the panel, and return each outcome's settled specification with its rows."""
        self.data, self.subject, self.time = (self.arguments[name] for name in ("data", "subject", "time"))
        roles = reading.roles_of(self.data, specs, self.arguments, member_terms)
        self.panel, panels = reading.first_panel(self.data, specs, roles)
        self.ids, self.weights, self.left_out = self.panel.ids, self.panel.weights, self.panel.left_out
        if len(self.ids) < self.classes:
            raise ModelError(
                f"classes={self.classes} exceeds the {len(self.ids)} people with data. Use fewer."
            )
        settled = []
        for spec, panel in zip(specs, panels, strict=True):
            family = spec.family.settled(panel, self.data[panel.roles.outcome])
            family.check(panel)
            settled.append((replace(spec, family=family), panel))
        return settled

    @property
    def parts(self) -> list[Outcome]:
        """Each outcome's model."""
        return [part for part in self.assembly.parts if part.scored]

    def part(self, outcome: str | None = None) -> Outcome:
        """The model of one outcome, which needs no name if it is the only one."""
        named = {part.panel.roles.outcome: part for part in self.parts}
        if outcome not in named and (outcome is not None or len(named) > 1):
            raise ModelError(f"outcome={outcome!r} must name an outcome of this model: one of {list(named)}.")
        return named[outcome] if outcome else self.parts[0]

    def merge(self, part: Outcome) -> np.ndarray:
        """The model's classes by one outcome's: which of those each belongs to."""
        return np.eye(part.classes)[part.class_of(np.arange(self.classes))]

    def _problem(self, people: np.ndarray | None, fresh: bool = False) -> Problem:
        if people is None:
            return self.assembly.problem(self.panel, self.weights, fresh=fresh)
        return self.assembly.problem(self.panel.take(people), self.weights[people], fresh=fresh)

    def outcomes(self) -> tuple[str, pd.Series]:
        hashes, parts = np.zeros(len(self.ids), np.uint64), sorted(self.parts, key=lambda part: part.prefix)
        for part in parts:
            own, people = part.rows(self.panel)
            hashes *= np.uint64(31)
            hashes[people] += np.add.reduceat(pd.util.hash_array(own.y + 0.0), own.starts)
        return " and a ".join(part.family.measure for part in parts), pd.Series(hashes, self.ids)

    def degenerate(self, values: Mapping[str, np.ndarray]) -> str | None:
        return next(filter(None, (part.degenerate(values) for part in self.parts)), None)

    def class_order(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        first = self.parts[0]
        return values[f"{first.prefix}trajectory"].mean(axis=-1)[first.class_of(np.arange(self.classes))]

    @property
    def rows_used(self) -> pd.DataFrame:
        """The rows of `data` that the model uses. Models built on them can be compared with this one."""
        roles = self.panel.roles
        # A person's value may stand only on a row that is not used.
        names = [name for name in (*roles.by_person, roles.weight) if name]
        known = self.data.groupby(self.subject, sort=False)[names].transform("first") if names else {}
        return self.data.assign(**dict(known.items())).iloc[np.sort(self.panel.frame.index)]

    def new_panel(self, data: pd.DataFrame) -> Panel:
        """Other people's data, checked as the model's own were. Their last visit is not taken for dropout."""
        data = require_frame(data)
        roles = [replace(p.panel.roles, weight=None, ongoing=True) for p in self.parts]
        if len(roles) > 1:
            unseen = [name for each in roles if each.outcome not in data for name in each.values]
            data = data.assign(**{name: np.nan for name in unseen if name not in data})
        panel = reading.panel_of(reading.coded(data, [part.family for part in self.parts], roles), roles)
        for part in self.parts:
            part.family.check(part.rows(panel)[0])
        return panel

    def new_problems(self, data: pd.DataFrame) -> list[tuple[pd.Index, Problem]]:
        """The ids and problem of other people who have outcomes, and of those who have none yet."""
        data, found = require_frame(data), []
        require_columns([self.subject], data.columns, "the model")
        seen = (
            data[[name for part in self.parts if (name := part.panel.roles.outcome) in data]]
            .notna()
            .any(axis=1)
        )
        started = data[self.subject].isin(data.loc[seen.to_numpy(), self.subject]).to_numpy()
        names = (
            self.panel.roles.by_person if self.assembly.gaps else self.assembly.membership.design.variables
        )
        for blank in np.unique(~started).tolist() or [False]:
            rows = data[started != blank]
            panel = reading.blank_panel(rows, self.panel.roles, names) if blank else self.new_panel(rows)
            if lost := [reason for reason in panel.left_out if reason.startswith("people")]:
                who = rows.loc[~rows[self.subject].isin(panel.ids), self.subject].unique().tolist()
                raise DataError(
                    f"Cannot predict for {' or '.join(lost)} ({self.subject} {who[:5]}). Fill in or drop them."
                )
            found.append((panel.ids, self.assembly.problem(panel, np.ones(len(panel.ids)), blank=blank)))
        return found

    @abstractmethod
    def with_nodes(self, nodes: Sequence[int | None]) -> Self:
        """The model with so many quadrature nodes for each outcome."""

    def simulation(self, completions: Completions | None = None, panel: Panel | None = None) -> Simulation:
        """Of the model's own people, or some. With a dropout model, they are due at every wave after their last."""
        dropout = next((part for part in self.assembly.parts if isinstance(part, Dropout)), None)
        panel = panel or self.panel
        return Simulation(self.assembly, dropout.planned(panel) if dropout else panel, completions)

    def simulate(
        self, parameters: Mapping[str, Any], data: pd.DataFrame | None = None, seed: int | None = None
    ) -> pd.DataFrame:
        """Simulate a class for each person and outcomes for each visit.

        Parameters
        ----------
        parameters : dict
            Values by the names and in the shapes of ``fit.parameters``. ``share`` may stand for
            ``membership``, and ``zero_share`` for ``zero_coef``, where those have no covariates.
        data : DataFrame, optional
            Ids, times and covariates of other people. By default, the visits that the model uses.

        Returns
        -------
        DataFrame
            The rows of the data, with the simulated outcomes and a column ``latent_class``. Under a dropout
            model, the visits after a person drops out are left out.
        """
        if data is None:
            return self.simulated_table(self.simulation(), self.data, parameters, seed)
        stand_ins = {part.panel.roles.outcome: part.panel.y[0] for part in self.parts}
        panel = self.new_panel(require_frame(data).assign(**stand_ins))
        return self.simulated_table(Simulation(self.assembly, panel), data, parameters, seed)

    def simulated_table(
        self, simulation: Simulation, data: pd.DataFrame, parameters: Mapping[str, Any], seed: int | None
    ) -> pd.DataFrame:
        """One run of a simulation whose panel was read from `data`, as rows of that table."""
        values = checked_values(self.assembly.membership, self.problem().graph, parameters)
        panel, result = simulation.panel, simulation(values, np.random.default_rng(seed))
        columns = {
            part.panel.roles.outcome: pd.Series(y, rows)
            for part, rows, y in zip(self.parts, result.rows, result.outcomes, strict=True)
        }
        new = pd.DataFrame(columns).sort_index()
        new = new.assign(**self._class_columns(result.classes[panel.person[new.index]]))
        # A visit that never took place borrows the row of the person's last one.
        index = panel.frame.index.to_series()
        source = index.where(index >= 0).ffill().to_numpy(int)[new.index]
        if added := (index < 0).any():
            moving = [name for name in (self.time, *panel.roles.by_row) if name not in panel.roles.by_person]
            new = new.assign(**{name: panel.frame[name].array[new.index] for name in moving})
        order = np.argsort(source, kind="stable")
        table = data.iloc[source[order]].assign(**{name: column.array[order] for name, column in new.items()})
        return table.reset_index(drop=True) if added else table

    def _class_columns(self, classes: np.ndarray) -> dict[str, np.ndarray]:
        return {"latent_class": classes + 1}

    def fit(self, seed: int | None = None, **options: Any) -> Any:
        if any(part.quadrature for part in self.parts):
            from bayesgmm.results.accuracy import posterior

            return posterior(self, seed, options)
        return super().fit(seed, **options)

    fit.__doc__, fit.__wrapped__ = Model.fit.__doc__, Model.fit  # type: ignore[attr-defined]

    def _people_line(self) -> str:
        """How many people and observations are used, and who is not."""
        line = f"{len(self.ids):,} people, {sum(len(part.panel.frame) for part in self.parts):,} observations"
        if self.panel.roles.weight:
            line += f", weighted by {self.panel.roles.weight}"
        if self.left_out:
            line += ". Left out: " + left_out_text(self.left_out)
        if gaps := self.panel.gaps:
            lacking = self.panel.people[gaps].isna()
            each = ", ".join(f"{n:,} lack {name}" for name, n in lacking.sum().items())
            line += f"\nKept, by integration: {lacking.any(axis=1).sum():,} people with missing covariates ({each})"
        return line
