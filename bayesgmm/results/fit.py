"""What maximum-likelihood and posterior fits share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from textwrap import fill
from typing import Self

import numpy as np
import pandas as pd

from bayesgmm.families.base import Support
from bayesgmm.inference.target import Target
from bayesgmm.models.base import Model
from bayesgmm.results.outputs import Outputs

#: From points by parameters to points by anything.
type Quantity = Callable[[np.ndarray], np.ndarray]


@dataclass
class Diagnosis:
    """What is wrong with a fit, in plain words.

    Attributes
    ----------
    problems : list of str
        Reasons not to report the fit as it stands, each with what to try.
    notes : list of str
        Things worth knowing that do not spoil it.
    empty, twins : list
        The classes that hold almost nobody, and the pairs that cannot be told apart.
    """

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    empty: list[int] = field(default_factory=list)
    twins: list[tuple[int, int]] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __repr__(self) -> str:
        count = len(self.problems)
        verdict = f"Verdict: {count} problem{'s' * (count > 1)}." if count else "Verdict: no problems found."
        items = [*(f"- {text}" for text in self.problems), *(f"Note: {text}" for text in self.notes)]
        return "\n".join([verdict, *(fill(item, 110, subsequent_indent="  ") for item in items)])


class Fit(Outputs, ABC):
    """A fitted model.

    Attributes
    ----------
    model : Model
        The model that was fitted.
    seed : int
        The seed that repeats this fit.
    """

    #: The kind of the 95% intervals.
    interval: str
    model: Model
    target: Target
    seed: int

    @property
    @abstractmethod
    def parameters(self) -> dict[str, np.ndarray]:
        """Estimates or posterior means in the user's units, by name."""

    @property
    @abstractmethod
    def probabilities(self) -> np.ndarray:
        """People by classes, in the order of ``model.ids``: the class probabilities given the outcomes."""

    @abstractmethod
    def describe(self, quantity: Quantity, support: Support = "real") -> pd.DataFrame:
        """A quantity's ``estimate``, its spread, and the ``lower`` and ``upper`` ends of its 95% interval."""

    @abstractmethod
    def _describe_reported(self, name: str) -> pd.DataFrame:
        """As `describe`, for a reported quantity."""

    @abstractmethod
    def renumbered(self, order: np.ndarray) -> Self:
        """The same fit with its exchangeable classes in another order: entry k is the old place of the new class k."""

    @abstractmethod
    def diagnose(self) -> Diagnosis:
        """Check the fit."""

    @abstractmethod
    def headline(self) -> str:
        """How the model was fitted, and how well."""

    @property
    def n_subjects(self) -> int:
        """The number of people used."""
        return len(self.model.ids)

    def table(self, name: str) -> pd.DataFrame:
        """One reported quantity, indexed by its dimensions, without the entries that the model fixes."""
        labels = self.target.graph.labels(name)
        table = self._describe_reported(name)
        if labels:
            index = pd.MultiIndex.from_product(list(labels.values()), names=list(labels))
            table.index = index if len(labels) > 1 else index.get_level_values(0)
        return table[self.target.graph.unfixed(name)]

    def summary(self) -> pd.DataFrame:
        """Every parameter in the user's units, with its 95% interval (of the kind that `interval` names)."""
        graph = self.target.graph
        tables = [self.table(name).set_axis(graph.names(name)) for name in graph.summarised]
        return pd.concat(tables).rename_axis("parameter")

    def labelled(self, values: Mapping[str, np.ndarray]) -> pd.Series:
        """Values by the names and in the shapes of `parameters`, labelled as `summary` is."""
        graph = self.target.graph
        return pd.concat(
            pd.Series(np.ravel(values[name])[free], graph.names(name))
            for name, free in graph.summarised.items()
            if name in values
        )

    def sections(self) -> list[tuple[str, pd.DataFrame]]:
        """The titles and tables of the printed form."""
        return [(f"Parameters, with 95% {self.interval} intervals", self.summary())]

    def __repr__(self) -> str:
        tables = [f"{title}\n{show(table)}" for title, table in self.sections() if len(table)]
        return "\n\n".join([f"{self.model.describe()}\n{self.headline()}", *tables, repr(self.diagnose())])


def show(table: pd.DataFrame) -> str:
    """A table as text, to three significant digits or so."""

    def number(value: float) -> str:
        return (
            f"{value:.3f}"
            if 0.01 <= abs(value) < 100
            else f"{value:.2f}"
            if 100 <= abs(value) < 1e9
            else f"{value:.3g}"
        )

    return table.to_string(float_format=number, na_rep="-")
