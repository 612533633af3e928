"""Compiled evaluation of a model on its data, at batches of points."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import batched
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgmm.data.memory import require_memory
from bayesgmm.inference.compiler import Program, on_device
from bayesgmm.inference.functions import Functions, likelihood, mix
from bayesgmm.inference.tasks import cores
from bayesgmm.models.graph import Problem

type Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
_STEP = 1e-5  # central differences in coordinates of order one are then good to about nine digits
_MOST_THREADS = 4  # at work on one large problem; each holds several arrays of classes by patterns
_ARRAYS_HELD = 30  # of classes by patterns, at the peak of a fit
_WORTH_THREADS = 10_000  # classes times patterns
#: With more patterns than this, a problem is large: passes over the data are counted.
LARGE = 30_000
_bookkeeping = threading.Lock()


class Pointwise(NamedTuple):
    """Per-pattern values at some points: points by (classes by) patterns."""

    within: np.ndarray
    loglik: np.ndarray
    probabilities: np.ndarray
    outcomes: np.ndarray | None = None

    @property
    def scored(self) -> np.ndarray:
        """The log-likelihood that criteria use: that of the outcomes alone."""
        return self.loglik if self.outcomes is None else self.outcomes


class Target:
    """Batched, compiled evaluation of a `Problem`. Points are the rows of NumPy arrays.

    Attributes
    ----------
    size : int
        The number of free parameters.
    weights : ndarray
        Each pattern's weight; `pattern` gives each person's pattern.
    batch : int
        How many points one call evaluates.
    """

    def __init__(self, problem: Problem) -> None:
        graph = self.graph = problem.graph
        self.problem = problem
        self.classes = problem.classes
        self.pattern = problem.pattern
        self.weights = problem.weights
        graph.compiled = self.functions = graph.compiled or Functions(graph)
        self.centre = np.concatenate([free.centre for free in graph.free.values()]).astype(float)
        self.unit = np.concatenate([np.full(free.size, free.unit, float) for free in graph.free.values()])
        self.size = len(self.unit)
        arrays = {name: variable.get_value(borrow=True) for name, variable in graph.inputs.items()}
        arrays |= {
            **problem.arrays,
            "_centre": self.centre,
            "_unit": self.unit,
            "_log_unit": np.log(self.unit).sum(),
        }
        arrays |= {
            name: np.ascontiguousarray(arrays[m.name].T) for m, name in self.functions.long.items() if name
        }
        self._require_memory(2 * problem.cost + _ARRAYS_HELD * self.classes * len(self.weights), "A fit")
        self.data = on_device(arrays)
        self.large = len(self.weights) > LARGE
        self.batch = int(np.clip(2**18 // (self.classes * len(self.weights)), 1, 32))

    def __reduce__(self) -> Any:
        return Target, (self.problem,)

    def _require_memory(self, numbers: float, what: str) -> None:
        what = f"{what} of {len(self.pattern):,} people, {self.classes} classes and {self.size} parameters"
        require_memory(8 * numbers, what, "Use fewer classes or terms, or a sample of the people.")

    def program(self, name: str, function: Callable[..., Any], *arguments: Any) -> Program:
        """The named function of this graph, compiled on first use for arguments of these shapes."""
        key = (name, *(np.shape(leaf) for leaf in jax.tree.leaves(arguments)))
        programs = self.functions.programs
        with self.functions.locks.setdefault(name, threading.Lock()):
            with _bookkeeping:
                program = programs.get(key)
            if program is None:
                program = Program(self.functions.identity + name, function, *arguments)
                self._require_memory(program.memory / 8 * min(cores(), _MOST_THREADS), "A fit")
                with _bookkeeping:
                    programs[key] = program
        return program

    def objective(
        self, mass: np.ndarray | None = None, *, fixed: bool = False, prior: float = 0.0
    ) -> Objective:
        """A function from at most `batch` points, and their rows in `mass`, to values and gradients.

        `mass` is None for the model's own weights; or rows by patterns, for other weights in each row; or,
        with `fixed`, rows by classes by patterns, for EM's objective.
        """
        return _Objective(self, mass, fixed, prior)

    def evaluate(
        self, objective: Objective, points: np.ndarray, row: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values and gradients at any number of points."""
        chunks = list(
            self._over(lambda chunk: objective(chunk, np.full(len(chunk), row)), points, self.batch)
        )
        return np.concatenate([chunk[0] for chunk in chunks]), np.concatenate([chunk[1] for chunk in chunks])

    def curvature(self, objective: Objective, u: np.ndarray, row: int = 0) -> np.ndarray:
        """Minus the objective's Hessian."""
        hessian = jacobian(lambda points: self.evaluate(objective, points, row)[1], u)
        return -(hessian + hessian.T) / 2

    def pointwise_chunks(self, points: np.ndarray) -> Iterator[Pointwise]:
        """Per-pattern values, a batch of points at a time."""
        functions, shape = self.functions, (self.classes, len(self.weights))

        def one(u: Any, data: Any) -> Pointwise:
            within, log_share = functions.parts(u, data)
            return Pointwise._make(
                [jnp.broadcast_to(within, shape), *mix(within + log_share), functions.scored(u, data)]
            )

        return self._mapped("pointwise", one, points, self.data, self.batch)

    def pointwise(self, points: np.ndarray) -> Pointwise:
        """Per-pattern values at a few points."""
        return _joined(self.pointwise_chunks(points))

    def scored(self, points: np.ndarray) -> np.ndarray:
        """At each point, the total log-likelihood of the outcomes alone."""
        return np.concatenate([chunk.scored @ self.weights for chunk in self.pointwise_chunks(points)])

    def totals(self, points: np.ndarray, pivot: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At each point, the log-likelihood, and the products of the rows of `pivot` with the class probabilities."""
        functions = self.functions

        def one(u: Any, data: Any) -> Any:
            loglik, probabilities = mix(jnp.add(*functions.parts(u, data)))
            return loglik @ data["_weight"], jnp.stack([probabilities @ row for row in data["_pivot"]])

        data = self.data | on_device({"_pivot": pivot, "_weight": self.weights})
        return _joined(self._mapped("totals", one, points, data, self.batch))

    def log_share(self, u: np.ndarray) -> np.ndarray:
        """Classes by patterns, or by one: the log class probabilities before the outcomes are seen."""
        functions = self.functions
        return _joined(
            self._mapped("log_share", lambda u, data: functions.parts(u, data)[1], u[None], self.data, 1)
        )[0]

    def scores(self, u: np.ndarray) -> np.ndarray:
        """Patterns by parameters: the gradient of each pattern's log-likelihood."""
        self._require_memory(3 * self.size * len(self.weights), "The scores")
        return jacobian(lambda points: np.concatenate([c.loglik for c in self.pointwise_chunks(points)]), u).T

    def report(
        self, points: np.ndarray, inputs: Mapping[str, np.ndarray] | None = None
    ) -> Mapping[str, np.ndarray]:
        """The reported quantities at each point, with some inputs replaced.

        In a large problem each is computed when asked for, since a few of them take a pass over the data.
        """
        functions, data = self.functions, self.data | on_device(dict(inputs or {}))

        def only(name: str) -> np.ndarray:
            return _joined(
                self._mapped(
                    f"report {name}", lambda u, data: functions.reported(u, data)[name], points, data, 64
                )
            )

        if self.large:
            return _Lazy(self.graph.reported, only)
        values = _joined(self._mapped("report", functions.reported, points, data, 256))
        return {name: values[name] for name in self.graph.reported}

    def log_prior(self, points: np.ndarray, *, stated: bool = False) -> np.ndarray:
        """The log prior density of each point; or, if `stated`, of the parameters on their own scales."""
        prior = self.functions.stated_prior if stated else self.functions.prior
        return np.concatenate(list(self._mapped(prior.__name__, prior, points, self.data, 256)))

    def by_pattern(self, probabilities: np.ndarray) -> np.ndarray:
        """People by classes to classes by patterns."""
        division = np.full((probabilities.shape[1], len(self.weights)), 1 / probabilities.shape[1])
        division[:, self.pattern] = probabilities.T
        return division

    def values(self, u: np.ndarray) -> dict[str, np.ndarray]:
        """The reported quantities at one point."""
        return {name: value[0] for name, value in self.report(u[None]).items()}

    def _mapped(
        self, name: str, one: Callable[..., Any], points: np.ndarray, data: Any, batch: int
    ) -> Iterator[Any]:
        def mapped(points: Any, count: Any, data: Any) -> Any:
            return _each(lambda u: one(u, data), points, count)

        program = self.program(name, mapped, np.zeros((batch, self.size)), 0, data)

        def run(chunk: np.ndarray) -> Any:
            out = program(np.pad(chunk, ((0, batch - len(chunk)), (0, 0))), len(chunk), data)
            return jax.tree.map(itemgetter(slice(len(chunk))), out)

        return self._over(run, points, batch)

    def _over[T](self, function: Callable[[np.ndarray], T], points: np.ndarray, batch: int) -> Iterator[T]:
        """The function of each batch of points in turn; a few at a time if each is long enough."""
        chunks = (points[start : start + batch] for start in range(0, len(points), batch))
        threads = min(cores(), _MOST_THREADS)
        if len(points) <= batch or self.classes * len(self.weights) < _WORTH_THREADS:
            yield from map(function, chunks)
            return
        with ThreadPoolExecutor(threads) as pool:
            for group in batched(chunks, threads):
                yield from pool.map(function, group)


class _Objective:
    """See `Target.objective`. It can travel to another process, where it finds its program anew."""

    def __init__(self, target: Target, mass: np.ndarray | None, fixed: bool, prior: float) -> None:
        self._arguments, self._data, self._flags = (target, mass, fixed, prior), target.data, (fixed, prior)
        functions, full = target.functions, np.zeros((target.batch, target.classes, len(target.weights)))
        if mass is None:
            full[:, 0] = target.weights
        elif mass.ndim == 2:
            full[: len(mass), 0] = mass
        else:
            full[: len(mass)] = mass

        def gradients(points: Any, count: Any, mass: Any, data: Any) -> Any:
            def one(row: Any) -> Any:
                n = row[0].astype(int)

                def weigh(joint: Any) -> Any:
                    return jax.lax.cond(
                        row[1] > 0,
                        lambda: (jnp.vdot(mass[n], joint), mass[n]),
                        lambda: likelihood(mass[n, 0], joint),
                    )

                value, gradient = functions.value_and_gradient(row[3:], data, weigh, row[2])
                return jnp.append(gradient, value)

            return _each(one, points, count)

        self._masses, self._shape = on_device(full), (target.batch, target.size + 3)
        self._program = target.program(
            "gradients", gradients, np.zeros(self._shape), 0, self._masses, self._data
        )

    def __call__(self, points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        packed, count = np.zeros(self._shape), len(points)
        packed[:count, 0], packed[:, 1:3], packed[:count, 3:] = rows, self._flags, points
        out = self._program(packed, count, self._masses, self._data)[:count]
        return out[:, -1].copy(), out[:, :-1].copy()

    def __reduce__(self) -> Any:
        return _Objective, self._arguments


class _Lazy(Mapping[str, np.ndarray]):
    def __init__(self, names: Collection[str], compute: Callable[[str], np.ndarray]) -> None:
        self._names, self._compute = names, cache(compute)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._compute(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def jacobian(function: Callable[[np.ndarray], np.ndarray], u: np.ndarray) -> np.ndarray:
    """Parameters by outputs: central differences of a batched function, which need no further compilation."""
    steps = _STEP * np.eye(len(u))
    return (function(u + steps) - function(u - steps)) / (2 * _STEP)


def by_point(values: Mapping[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    """Reported values of many points, as those of one after another."""
    return (dict(zip(values, own, strict=True)) for own in zip(*values.values(), strict=True))


def _joined(chunks: Iterable[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)


def _each(function: Callable[[Any], Any], points: Any, count: Any) -> Any:
    """Apply a function to the first `count` points in turn; the other rows cost nothing."""
    function = jax.jit(function)
    empty = jax.tree.map(lambda out: jnp.zeros((len(points), *out.shape)), function.eval_shape(points[0]))

    def step(i: Any, outputs: Any) -> Any:
        return jax.tree.map(lambda kept, out: kept.at[i].set(out), outputs, function(points[i]))

    return jax.lax.fori_loop(0, count, step, empty)
