"""A graph as JAX functions of one flat, unconstrained vector."""

import threading
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
from cachetools import LRUCache

from bayesgmm.inference.compiler import Program
from bayesgmm.inference.fingerprint import digest, of_graph
from bayesgmm.inference.translate import Translation, long_matrices
from bayesgmm.models.graph import Graph, total

#: From the joint log-density, classes by patterns, to a number and its slopes.
type Weigh = Callable[[Any], tuple[Any, Any]]
_translating = threading.Lock()  # PyTensor changes global settings as it works


class Functions:
    """A graph in JAX. Each function takes the flat vector and the dictionary of data, and is translated on first use.

    Attributes
    ----------
    identity : str
        A hash of all that the functions compute.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, self._variables = graph, [free.variable for free in graph.free.values()]
        self._outputs = {
            "parts": [graph.within, graph.log_share],
            "scored": [] if graph.scored is None else [graph.scored],
            "reported": [each.tensor for each in graph.reported.values()],
        }
        outputs = [*chain(*self._outputs.values()), *self._variables]
        self.long = long_matrices(graph.inputs, outputs)
        self.identity = digest(
            of_graph([*graph.inputs.values()], outputs),
            [list(names) for names in (graph.inputs, graph.reported, graph.slices.values())],
            [(matrix.name, name) for matrix, name in self.long.items()],
            [type(graph.model.rvs_to_transforms[variable]) for variable in self._variables],
        )
        self._translations: dict[str, Translation] = {}
        self.programs: LRUCache[Any, Program] = LRUCache(32)
        self.locks: dict[str, threading.Lock] = {}

    def __reduce__(self) -> Any:
        """A graph that travels to another process leaves its functions behind."""
        return bool, ()

    def _call(self, name: str, u: Any, data: Mapping[str, Any]) -> Any:
        graph, model = self._graph, self._graph.model
        with _translating:
            if name not in self._translations:
                if name in self._outputs:
                    outputs = model.replace_rvs_by_values(self._outputs[name])
                else:
                    terms = model.logp(self._variables, jacobian=name == "prior", sum=False)
                    outputs = [total(each.sum() for each in terms)]
                values = [model.rvs_to_values[variable] for variable in self._variables]
                self._translations[name] = Translation(values, graph.inputs, outputs, self.long)
        flat = data["_centre"] + data["_unit"] * u
        return self._translations[name]([flat[where] for where in graph.slices.values()], data)

    def parts(self, u: Any, data: Mapping[str, Any]) -> tuple[Any, Any]:
        """The graph's `within` and `log_share`."""
        return self._call("parts", u, data)

    def scored(self, u: Any, data: Mapping[str, Any]) -> Any:
        """The graph's `scored`, or None."""
        return self._call("scored", u, data)[0] if self._outputs["scored"] else None

    def prior(self, u: Any, data: Mapping[str, Any]) -> Any:
        """The log prior density of u."""
        return self._call("prior", u, data)[0] + data["_log_unit"]

    def stated_prior(self, u: Any, data: Mapping[str, Any]) -> Any:
        """The log prior density of the parameters on their own scales, without the Jacobian."""
        return self._call("stated_prior", u, data)[0]

    def reported(self, u: Any, data: Mapping[str, Any]) -> dict[str, Any]:
        """The reported quantities."""
        return dict(zip(self._graph.reported, self._call("reported", u, data), strict=True))

    def value_and_gradient(self, u: Any, data: Mapping[str, Any], weigh: Weigh, prior: Any) -> Any:
        """What `weigh` makes of the joint log-density, plus `prior` times the log prior."""
        # A prior that plays no part is read at the origin, since on a boundary it is infinite.
        (joint, log_prior), pull_back = jax.vjp(
            lambda u: (jnp.add(*self.parts(u, data)), self.prior(u * (prior > 0), data)), u
        )
        value, slopes = weigh(joint)
        return value + prior * log_prior, pull_back((slopes, prior))[0]


def likelihood(weights: Any, joint: Any) -> tuple[Any, Any]:
    """The log-likelihood under a weight for each pattern, and its slopes in the joint log-density."""
    loglik, probabilities = mix(joint)
    return loglik @ weights, probabilities * weights


def mix(joint: Any) -> tuple[Any, Any]:
    """Each pattern's log-likelihood and posterior class probabilities, from the joint log-density."""
    if len(joint) == 1:
        return joint[0], jnp.ones_like(joint)
    top = joint.max(axis=0)
    odds = jnp.exp(joint - top)
    total = odds.sum(axis=0)
    return top + jnp.log(total), odds / total
