"""What every model offers to inference, and the doors from a model to its fits."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm

from bayesgmm.errors import ModelError
from bayesgmm.models.graph import Problem
from bayesgmm.models.priors import Priors

if TYPE_CHECKING:
    from bayesgmm.results.estimate import Estimate
    from bayesgmm.results.posterior import Posterior


class Model(ABC):
    """A model of independent people, each with one log-likelihood.

    Attributes
    ----------
    arguments : dict
        What the model was built from, by the constructor's names.
    ids : Index
        The people used, in the order that every per-person array follows.
    weights : ndarray
        Each person's weight.
    left_out : dict
        Counts of the rows and people not used, by reason.
    """

    #: The classes of this kind's results, named so that they load only when needed.
    results: ClassVar[dict[str, str]] = {
        "mle": "bayesgmm.results.estimate:Estimate",
        "fit": "bayesgmm.results.posterior:Posterior",
    }
    classes: int = 1
    arguments: dict[str, Any]
    ids: pd.Index
    weights: np.ndarray
    left_out: Mapping[str, int]
    priors: Priors

    @abstractmethod
    def _problem(self, people: np.ndarray | None, fresh: bool = False) -> Problem:
        """See `problem`. Problems may share a graph unless `fresh`."""

    @cached_property
    def _whole_problem(self) -> Problem:
        return self._problem(None)

    def problem(self, people: np.ndarray | None = None) -> Problem:
        """The graph and its data, for everyone or for some rising positions in `ids`."""
        return self._whole_problem if people is None else self._problem(people)

    def to_pymc(self) -> pm.Model:
        """A fresh copy of the PyMC model that is fitted, ready for ``pm.sample`` or for extending."""
        problem = self._problem(None, fresh=True)
        problem.graph.observe("person", problem.pattern, self.weights)
        return problem.graph.model

    @abstractmethod
    def outcomes(self) -> tuple[str, pd.Series]:
        """The kind of likelihood, and a hash of each person's outcomes by id. Comparable fits agree on both."""

    @abstractmethod
    def describe(self) -> str:
        """The model and its data in two or three lines."""

    @property
    def weighted(self) -> bool:
        """Whether people have unequal sampling weights."""
        return bool(np.ptp(self.weights))

    def degenerate(self, values: Mapping[str, np.ndarray]) -> str | None:
        """Why the likelihood is unbounded at these reported values, with a remedy; None if it is not."""
        return None

    def class_order(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """A number for each class, by which exchangeable classes are sorted."""
        return np.zeros(self.classes)

    def by_id(self, table: pd.DataFrame, ids: pd.Index | None = None) -> pd.DataFrame:
        """Label a table that has one row per person, and sort it by id."""
        table = table.set_axis(self.ids if ids is None else ids)
        return table.sort_index(
            key=(lambda ids: ids.map(repr)) if "mixed" in table.index.inferred_type else None
        )

    @cached_property
    def id_order(self) -> np.ndarray:
        """The positions in `ids` that sort the people by id."""
        return self.by_id(pd.DataFrame({"place": range(len(self.ids))}))["place"].to_numpy()

    def __repr__(self) -> str:
        return f"{self.describe()}\n\nPriors\n{self.priors}"

    def update(self, **changes: Any) -> Self:
        """A copy of the model with some arguments changed."""
        for name in changes.keys() - self.arguments.keys():
            raise ModelError(
                f"{type(self).__name__} has no argument {name!r}. Use one of {list(self.arguments)}."
            )
        return type(self)(**(self.arguments | changes))

    def mle(self, seed: int | None = None, *, starts: int | None = None) -> "Estimate":
        """Maximise the likelihood.

        Parameters
        ----------
        seed : int, optional
            Repeats the result. Without one, a seed is drawn and kept as ``fit.seed``.
        starts : int, optional
            Random starts before the split-and-merge search. The default grows with the classes.
        """
        from bayesgmm.results.fitting import maximum_likelihood

        return maximum_likelihood(self, seed, starts=starts)

    def fit(
        self,
        seed: int | None = None,
        *,
        method: str | None = None,
        draws: int | None = None,
        chains: int = 4,
        tune: int | None = None,
        target_accept: float | None = None,
        starts: int | None = None,
        progress: bool | None = None,
    ) -> "Posterior":
        """Sample the posterior.

        Parameters
        ----------
        seed : int, optional
            Repeats the result. Without one, a seed is drawn and kept as ``fit.seed``.
        method : {"nuts", "laplace"}
            ``"laplace"`` corrects a normal approximation by importance sampling, and goes on to NUTS
            where that fails. The default is NUTS, or Laplace above 30,000 people with distinct data.
        draws : int, optional
            Draws per chain. By default, chains run until R-hat is at most 1.01 and the effective sample
            size is 1,000.
        chains : int
            Number of chains.
        tune, target_accept : optional
            Warm-up iterations and the step size's target. By default both rise as the posterior needs.
        starts : int, optional
            As in `mle`.
        progress : bool, optional
            Show a progress bar. By default it shows in a terminal or a notebook.
        """
        from bayesgmm.inference.sampler import Settings
        from bayesgmm.results.fitting import posterior

        return posterior(self, seed, method, Settings(draws, chains, tune, target_accept, progress), starts)


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    """An argument that must be a whole number in a range."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not low <= value <= high:
        raise ModelError(f"{name}={value!r} must be a whole number from {low:,} to {high:,}.")
    return int(value)
