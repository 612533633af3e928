"""A PyMC model that gives one log-likelihood per person, with the handles that inference needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import compress, product
from operator import add
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesgmm.families.base import Support, Tensor
from bayesgmm.models.priors import POSITIVE, Prior

CLASS = "latent_class"


@dataclass(frozen=True)
class Free:
    """A free vector of the PyMC model.

    Its unconstrained value is ``centre + unit * u``, where inference works on u, which is of order one
    whatever the data's units. ``basis[k] @ value`` is what it gives class k; it is None where all share it.
    """

    variable: Tensor
    size: int
    centre: np.ndarray
    unit: float
    prior: Prior
    basis: np.ndarray | None


@dataclass(frozen=True)
class Reported:
    """A quantity in the user's units. `free` marks the entries that the model does not fix."""

    tensor: Tensor
    dims: tuple[str, ...]
    support: Support
    free: np.ndarray | bool
    in_summary: bool


@dataclass
class Graph:
    """A PyMC model under construction, and afterwards its map.

    All numbers that come from the data enter through `data`, so that compiled code serves any data of
    the same shape. The input named ``weight`` must hold each pattern's weight.

    Attributes
    ----------
    within, log_share : Tensor
        Classes by patterns: the log-density of a pattern's outcomes given its class, and the log
        probability of that class. Either may have length one on an axis along which it is constant.
    scored : Tensor, optional
        By pattern, the log-likelihood of the outcomes alone, where the two above hold more than that, such
        as a model of the covariates. WAIC, LOO and BIC use it, and leave out the free vectors in `unscored`.
    """

    model: pm.Model = field(default_factory=lambda: pm.Model(model=None))
    inputs: dict[str, Tensor] = field(default_factory=dict)
    free: dict[str, Free] = field(default_factory=dict)
    reported: dict[str, Reported] = field(default_factory=dict)
    within: Tensor = None
    log_share: Tensor = None
    scored: Tensor = None
    unscored: set[str] = field(default_factory=set)
    compiled: Any = None  # inference keeps its translation here
    prefix: str = ""
    own_class: np.ndarray | None = None

    def scoped(self, prefix: str, own_class: np.ndarray | None = None) -> "Graph":
        """A view that starts every name with a prefix, so that one model can hold several outcomes.

        `own_class` gives, for each of the model's classes, the class of a part that has classes of its own.
        """
        return replace(self, prefix=prefix, own_class=own_class)

    def data(self, name: str, value: Any) -> Tensor:
        """A named input array."""
        if (name := self.prefix + name) not in self.inputs:
            value = np.asarray(value)
            shape = tuple(1 if size == 1 else None for size in value.shape)
            self.inputs[name] = pytensor.shared(value, name=name, shape=shape, borrow=True)
        return self.inputs[name]

    def parameter(
        self, name: str, prior: Prior, size: int, *, centre: Any = 0.0, unit: float = 1.0, basis: Any = None
    ) -> Tensor:
        """A free vector with a prior. For a positive prior, `centre` is a typical value."""
        arguments = {
            key: self.data(f"{name}_{key}", np.repeat(value, size // len(value)) if value.ndim else value)
            for key, value in prior.parameters.items()
        }
        with self.model:
            variable = getattr(pm, prior.distribution)(f"{self.prefix}{name}_raw", **arguments, shape=(size,))
        centre = np.log(centre) if prior.distribution in POSITIVE else centre
        return self.register(name, Free(variable, size, np.broadcast_to(centre, size), unit, prior, basis))

    def register(self, name: str, free: Free) -> Tensor:
        """Record a free vector that was added to `model` directly."""
        if self.own_class is not None and free.basis is not None:
            free = replace(free, basis=free.basis[self.own_class])
        self.free[self.prefix + name] = free
        return free.variable

    def report(
        self,
        name: str,
        tensor: Tensor,
        dims: Mapping[str, Sequence[Any]],
        support: Support = "real",
        *,
        free: np.ndarray | bool = True,
        in_summary: bool = True,
    ) -> None:
        """Name a quantity for the results."""
        name, common = self.prefix + name, CLASS if self.own_class is None else None
        dims = {dim if dim == common else self.prefix + dim: labels for dim, labels in dims.items()}
        self.model.add_coords(dims)
        pm.Deterministic(name, tensor, dims=tuple(dims), model=self.model)
        self.reported[name] = Reported(tensor, tuple(dims), support, free, in_summary)

    def value_of(self, name: str) -> Tensor:
        """A quantity that has been reported."""
        return self.reported[self.prefix + name].tensor

    def observe(self, name: str, pattern: np.ndarray, weights: np.ndarray) -> None:
        """Add the likelihood, as an observed variable with one term per person."""
        by_pattern = pt.logsumexp(self.within + self.log_share, axis=0)
        with self.model:
            pm.CustomDist(name, by_pattern[pattern] * weights, logp=_given, observed=np.zeros(len(pattern)))

    def labels(self, name: str) -> dict[str, list[Any]]:
        """The labels along each dimension of a reported quantity."""
        return {dim: list(self.model.coords[dim]) for dim in self.reported[name].dims}

    def unfixed(self, name: str) -> np.ndarray:
        """Which entries of a reported quantity, flattened, the model leaves free."""
        return np.broadcast_to(self.reported[name].free, tuple(map(len, self.labels(name).values()))).ravel()

    def entries(self, name: str) -> list[dict[str, str]]:
        """Each of those entries' labels, by dimension."""
        labels = self.labels(name)
        texts = ([f"{x:.10g}" if isinstance(x, float) else str(x) for x in each] for each in labels.values())
        return [
            dict(zip(labels, entry, strict=True)) for entry in compress(product(*texts), self.unfixed(name))
        ]

    def names(self, name: str) -> list[str]:
        """Those entries as a summary names them, such as ``coef[2, age]``."""
        return [f"{name}[{', '.join(entry.values())}]" if entry else name for entry in self.entries(name)]

    @cached_property
    def summarised(self) -> dict[str, np.ndarray]:
        """The quantities of a summary, in its order, and their `unfixed` entries."""
        names = [name for name, reported in self.reported.items() if reported.in_summary]
        return {name: self.unfixed(name) for name in sorted(names, key=lambda name: name == "membership")}

    def flatten(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Points by the rows of a summary, from reported values whose first axis is the points."""
        return np.hstack(
            [values[name].reshape(len(values[name]), -1)[:, free] for name, free in self.summarised.items()]
        )

    @property
    def slices(self) -> dict[str, slice]:
        """Where each free vector lies in the flat vector that inference works on."""
        ends = np.cumsum([free.size for free in self.free.values()]).tolist()
        return {
            name: slice(end - free.size, end)
            for (name, free), end in zip(self.free.items(), ends, strict=True)
        }


def total(terms: Iterable[Tensor]) -> Tensor:
    """The sum of one or more tensors."""
    return reduce(add, terms)


def _given(value: Tensor, loglik: Tensor) -> Tensor:
    return loglik + value


def class_dims(classes: int, by_class: bool = True) -> dict[str, Sequence[Any]]:
    """The class dimension, for a quantity that has one."""
    return {CLASS: range(1, classes + 1)} if by_class else {}


def by_class_basis(classes: int, size: int) -> np.ndarray:
    """The basis of a vector that holds `size` values for one class after another."""
    return np.eye(classes * size).reshape(classes, size, -1)


@dataclass(frozen=True)
class Problem:
    """A graph with the data that it is to be evaluated on.

    Attributes
    ----------
    arrays : dict
        Values that replace those the graph was built with.
    pattern : ndarray
        Each person's pattern. People with equal data may share one.
    weights : ndarray
        The total weight of each pattern; zero for those that only pad the arrays.
    """

    graph: Graph
    classes: int
    arrays: Mapping[str, np.ndarray]
    pattern: np.ndarray
    weights: np.ndarray

    @property
    def cost(self) -> int:
        """A rough measure of the work in one gradient."""
        return sum(array.size for array in self.arrays.values()) + 2 * self.classes * len(self.weights)

    def reweighted(self, weights: np.ndarray) -> "Problem":
        """The same data with other weights for the patterns."""
        return replace(self, weights=weights, arrays={**self.arrays, "weight": weights})
