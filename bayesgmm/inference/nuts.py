"""One chain of BlackJAX's NUTS, in whitened coordinates, with its warm-up."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgmm.inference.approximation import Approximation
from bayesgmm.inference.compiler import Program
from bayesgmm.inference.functions import likelihood
from bayesgmm.inference.optimise import power
from bayesgmm.inference.target import Target

STATISTICS = {
    "lp": float,
    "energy": float,
    "acceptance_rate": float,
    "n_steps": int,
    "diverging": bool,
    "step_size": float,
}
_BLOCK = 50  # draws in one compiled call
_BETWEEN_JUMPS = 5
_FIRST_WINDOW = 100
_LATER_WINDOWS = (100, 200, 400)


class Draws(NamedTuple):
    """Consecutive states of a chain. `statistics` has a column for each of `STATISTICS`."""

    points: np.ndarray
    gradients: np.ndarray
    statistics: np.ndarray


def kernel(target: Target) -> Program:
    """A block of NUTS transitions. Whitening, tuning and data are arguments, so one program serves a whole fit."""
    functions, size = target.functions, target.size

    def block(seed: Any, count: Any, state: Any, tuning: Any, accept: Any, root: Any, data: Any) -> Any:
        from blackjax.mcmc import hmc, nuts
        from blackjax.optimizers.dual_averaging import DualAveragingState, dual_averaging

        transition = nuts.build_kernel()

        @jax.custom_vjp
        def density(z: Any) -> Any:
            return forward(z)[0]

        def forward(z: Any) -> Any:
            weigh = partial(likelihood, data["weight"])
            value, gradient = functions.value_and_gradient(state[0] + root @ z, data, weigh, 1.0)
            return value, gradient @ root

        density.defvjp(forward, lambda gradient, cotangent: (gradient * cotangent,))
        key, adapt = jax.random.wrap_key_data(seed, impl="threefry2x32"), dual_averaging()[1]

        def step(i: Any, carry: Any) -> Any:
            now, tuning, out = carry
            length = jnp.exp(jnp.where(accept > 0, tuning[0], tuning[1]))
            now, info = transition(jax.random.fold_in(key, i), now, density, length, jnp.ones(size))
            tuned = jnp.stack(adapt(DualAveragingState(*tuning), accept - info.acceptance_rate))
            facts = [
                now.logdensity,
                info.energy,
                info.acceptance_rate,
                info.num_integration_steps,
                info.is_divergent,
            ]
            row = jnp.concatenate([now.position, now.logdensity_grad, jnp.stack([*facts, length])])
            return now, jnp.where(accept > 0, tuned, tuning), out.at[i].set(row)

        start = hmc.HMCState(jnp.zeros(size), state[1], state[2] @ root)
        return jax.lax.fori_loop(
            0, count, step, (start, tuning, jnp.zeros((_BLOCK, 2 * size + len(STATISTICS))))
        )[1:]

    state = (np.zeros(size), np.zeros(()), np.zeros(size))
    return target.program(
        "nuts", block, np.zeros(2, np.uint32), 0, state, np.zeros(5), 0.0, np.eye(size), target.data
    )


class Chain:
    """A chain that starts near one mode, tunes itself, and jumps between modes where there are several."""

    def __init__(
        self,
        target: Target,
        approximation: Approximation,
        mode: int,
        rng: np.random.Generator,
        advance: Callable[[int], object],
        stop: threading.Event,
    ) -> None:
        self.target = target
        self.approximation = approximation
        self.rng = rng
        self._advance = advance
        self._stop = stop
        self._kernel, self._objective = kernel(target), target.objective(prior=1.0)
        self.root, self.accept = approximation.roots[mode], 0.8
        self._step = target.size**-0.25
        centre, away = approximation.means[mode], self.root @ rng.normal(size=target.size)
        points = centre + np.array([1, 0.5, 0.2, 0])[:, None] * away
        values, gradients = target.evaluate(self._objective, points)
        first = np.argmax(values >= values[-1] - 3 * target.size)
        self.state = (points[first], values[first], gradients[first])

    def warm_up(self, tune: int | None, accept: float | None) -> None:
        """Tune the step size; where the posterior is far from its normal approximation, the whitening too."""
        self.accept = accept or 0.8
        draws = self._adapt(_FIRST_WINDOW if tune is None else tune // 9)
        if tune is None and self._looks_normal(draws):
            return
        self.accept = accept or 0.9
        for window in _LATER_WINDOWS:
            self._rewhiten(draws)
            draws = self._adapt(window if tune is None else tune * window // 900)
            if tune is None and self._looks_normal(draws):
                return
        self._rewhiten(draws)
        self._adapt(_FIRST_WINDOW if tune is None else tune // 9)

    def be_careful(self, accept: float) -> None:
        """Tune again, for shorter steps."""
        self.accept = accept
        self._adapt(2 * _FIRST_WINDOW)

    def _adapt(self, count: int) -> Draws:
        log_step = np.log(self._step)
        self._tuning = np.array([log_step, log_step, 1.0, 0.0, log_step + 0.7])
        draws = self.sample(max(count, 10), self.accept)
        self._step = np.exp(self._tuning[1])
        return Draws(*(array[len(array) // 5 :] for array in draws))

    def _better_covariance(self, draws: Draws) -> np.ndarray:
        """In whitened coordinates, the geometric mean of the draws' covariance and the gradients' inverse one.

        It is exact for a normal posterior after few draws (Seyboldt, Carlson and Carpenter's Fisher estimate).
        """
        shrink = 10 * np.eye(self.target.size)
        x, g = np.linalg.solve(self.root, draws.points.T), self.root.T @ draws.gradients.T
        of_draws, of_gradients = (len(draws.points) * np.atleast_2d(np.cov(each)) + shrink for each in (x, g))
        half = power(of_gradients, 0.5)
        return power(of_gradients, -0.5) @ power(half @ of_draws @ half, 0.5) @ power(of_gradients, -0.5)

    def _looks_normal(self, draws: Draws) -> bool:
        roots = np.linalg.eigvalsh(self._better_covariance(draws))
        return bool(roots[-1] / roots[0] < 2.5 and self._step > 0.7 * self.target.size**-0.25)

    def _rewhiten(self, draws: Draws) -> None:
        self.root = self.root @ np.linalg.cholesky(self._better_covariance(draws))

    def sample(self, count: int, accept: float = 0.0) -> Draws:
        """The next draws. A positive `accept` tunes the step size towards that acceptance rate."""
        size, jumps = self.target.size, len(self.approximation.means) > 1
        blocks, length = [], _BETWEEN_JUMPS if jumps else _BLOCK
        whitener = np.linalg.inv(self.root)
        for done in range(0, count, length):
            if self._stop.is_set():
                raise InterruptedError
            n, seed = min(length, count - done), self.rng.integers(2**32, size=2, dtype=np.uint32)
            self._tuning, out = self._kernel(
                seed, n, self.state, self._tuning, accept, self.root, self.target.data
            )
            z, gradients, statistics = np.split(out[:n], [size, 2 * size], axis=1)
            block = Draws(self.state[0] + z @ self.root.T, gradients @ whitener, statistics)
            self.state = (block.points[-1], statistics[-1, 0], block.gradients[-1])
            blocks.append(block)
            if jumps:
                self._jump()
            self._advance(n)
        return Draws(*map(np.concatenate, zip(*blocks, strict=True)))

    def _jump(self) -> None:
        point, log_ratio = self.approximation.propose_jump(self.state[0], self.rng)
        (value,), (gradient,) = self.target.evaluate(self._objective, point[None])
        if -self.rng.exponential() < value - self.state[1] + log_ratio:
            self.state = (point, value, gradient)
