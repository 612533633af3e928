"""The hierarchical lasso of Bien, Taylor and Tibshirani (2013).

With standardised columns, main effects ``plus - minus`` (both non-negative) and a matrix T whose
(T_jk + T_kj) / 2 multiplies the centred product jk, it minimises half the squared error, or minus the
log-likelihood, plus ``penalty * (sum(plus + minus) + sum|T| / 2)``, subject to
``sum_k |T_jk| <= plus_j + minus_j``. Strong hierarchy also asks that T be symmetric.

The solver is accelerated proximal gradient descent, with multipliers for the symmetry. The parameters
are one array: a row per column holding plus, minus and that row of T, and a last row for the intercept.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayesgmm.errors import ModelError
from bayesgmm.screening.scaling import Scaling

MAX_COLUMNS = 300


@dataclass(frozen=True)
class Hierarchical:
    """One fit. `main` and the symmetric `products` apply to standardised columns."""

    scaling: Scaling
    intercept: float
    main: np.ndarray
    products: np.ndarray
    binary: bool
    penalty: float
    objective: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        z = self.scaling(x)
        linear = (self.intercept + z @ self.main + ((z @ self.products) * z).sum(axis=1) / 2)[:, None]
        return expit(np.hstack([-linear, linear])) if self.binary else linear

    def table(self, labels: list[str]) -> pd.DataFrame:
        """The main effects and then the products that are not zero, the largest first."""
        rows = [(labels[j], "main", self.main[j]) for j in np.flatnonzero(self.main)]
        for j, k in np.argwhere(np.triu(self.products)):
            rows.append((f"{labels[j]}:{labels[k]}", "product", self.products[j, k]))
        rows.sort(key=lambda row: (row[1], -abs(row[2])))
        table = pd.DataFrame(rows, columns=["term", "kind", "coefficient"]).set_index("term")
        table.attrs = {"penalty": self.penalty, "objective": self.objective}
        return table


def require_suitable(x: np.ndarray, y: np.ndarray) -> None:
    """Refuse an outcome with more than two levels, and too many columns."""
    if y.shape[1] > 2:
        raise ModelError(
            f"The hierarchical lasso needs a continuous or binary outcome, not one with {y.shape[1]} levels. "
            "Explore one level against the rest, or use interactions()."
        )
    if x.shape[1] > MAX_COLUMNS:
        raise ModelError(
            f"The predictors make {x.shape[1]:,} columns, and the hierarchical lasso takes at most {MAX_COLUMNS}. "
            "Explore again with the leading predictors."
        )


def largest_penalty(x: np.ndarray, y: np.ndarray) -> float:
    """A penalty at which every coefficient is zero."""
    z, residual = Scaling.of(x, ddof=1)(x), y[:, -1] - y[:, -1].mean()
    main, products = np.abs(residual @ z), np.abs((z.T * residual) @ z)
    np.fill_diagonal(products, 0)
    return float(np.maximum(main, (2 * main + products.max(axis=1)) / 3).max())


def fit_hierarchical(
    x: np.ndarray, y: np.ndarray, penalties: np.ndarray, *, strong: bool, tolerance: float = 1e-6
) -> list[Hierarchical]:
    """One fit for each of some falling penalties. `y` is a column of numbers, or two indicator columns."""
    scaling, binary = Scaling.of(x, ddof=1), y.shape[1] == 2
    problem = _Problem(scaling(x), y[:, -1], binary, strong)
    fits = []
    for penalty in penalties:
        point = problem.solve(penalty, tolerance * problem.y.std() * len(x))
        main, table = point[:-1, 0] - point[:-1, 1], point[:-1, 2:]
        products = (table + table.T) / 2 * ((table * table.T != 0) if strong else 1)
        intercept = problem.offset + point[-1, 0] - (problem.cross * products).sum() / 2
        size = point[:-1, :2].sum() + np.abs(table).sum() / 2
        objective = problem.loss(problem.linear(point)) + penalty * size
        fits.append(Hierarchical(scaling, intercept, main, products, binary, float(penalty), objective))
    return fits


class _Problem:
    """The data, and the state that carries from one penalty to the next."""

    def __init__(self, z: np.ndarray, y: np.ndarray, binary: bool, strong: bool) -> None:
        cases, columns = z.shape
        self.z, self.binary, self.cross = z, binary, z.T @ z / cases
        self.offset = float(logit(np.clip(y.mean(), 1e-9, 1 - 1e-9))) if binary else y.mean()
        self.y = y if binary else y - y.mean()
        self.point, self.multipliers = np.zeros((columns + 1, columns + 2)), np.zeros((columns, columns))
        self.curvature = cases / 4 if binary else float(cases)
        self.stiffness = self.curvature / 2 if strong else 0.0
        self.step = 1 / self.curvature

    def linear(self, point: np.ndarray) -> np.ndarray:
        products = np.einsum("ij,ij->i", self.z @ point[:-1, 2:], self.z) / 2
        return point[-1, 0] + self.z @ (point[:-1, 0] - point[:-1, 1]) + products - products.mean()

    def loss(self, linear: np.ndarray) -> float:
        if self.binary:
            return float((np.logaddexp(0, linear + self.offset) - self.y * (linear + self.offset)).sum())
        return float(((self.y - linear) ** 2).sum() / 2)

    def gradient(self, point: np.ndarray, linear: np.ndarray) -> np.ndarray:
        error = (expit(linear + self.offset) if self.binary else linear) - self.y
        table, main = point[:-1, 2:], error @ self.z
        products = (self.z.T * (error - error.mean())) @ self.z / 2
        products += self.multipliers + self.stiffness * (table - table.T)
        np.fill_diagonal(products, 0)
        gradient = np.zeros_like(point)
        gradient[:-1, 0] = main
        gradient[:-1, 1] = -main
        gradient[:-1, 2:] = products
        gradient[-1, 0] = error.sum()
        return gradient

    def solve(self, penalty: float, tolerance: float) -> np.ndarray:
        for _ in range(500):
            converged = self.descend(penalty, tolerance)
            table = self.point[:-1, 2:]
            push = self.stiffness * (table - table.T)
            self.multipliers += push
            if converged and np.abs(push).max() <= tolerance:
                return self.point
        warnings.warn(f"The hierarchical lasso did not converge at a penalty of {penalty:.4g}.", stacklevel=2)
        return self.point

    def descend(self, penalty: float, tolerance: float) -> bool:
        """Accelerated steps, restarted when they turn uphill, until the gradient mapping is small."""
        linear = self.linear(self.point)
        ahead, ahead_linear, run = self.point, linear, 0
        for _ in range(300):
            gradient = self.gradient(ahead, ahead_linear)
            while True:
                point = _proximal(ahead - self.step * gradient, self.step * penalty)
                move, new_linear = point - ahead, self.linear(point)
                bend = self.curvature * np.mean((new_linear - ahead_linear) ** 2)
                bend += self.stiffness * ((move[:-1, 2:] - move[:-1, 2:].T) ** 2).sum() / 2
                settled = np.abs(move).max() <= tolerance * self.step
                if settled or self.step * bend <= (move**2).sum():
                    break
                self.step *= 0.7
            run = 0 if np.vdot(move, point - self.point) < 0 else run + 1
            momentum = run / (run + 3)
            ahead = point + momentum * (point - self.point)
            ahead_linear = new_linear + momentum * (new_linear - linear)
            self.point, linear = point, new_linear
            if settled:
                return True
        return False


def _proximal(point: np.ndarray, penalty: float) -> np.ndarray:
    """The nearest feasible point after shrinking, row by row.

    A row's multiplier is the root of a piecewise linear function, a maximum over how many products
    stay of a minimum over how many of plus and minus do.
    """
    main, table = point[:-1, :2] - penalty, point[:-1, 2:]
    sizes = np.abs(table) - penalty / 2
    sums = np.cumsum(np.sort(sizes, axis=1)[:, ::-1], axis=1)
    count = np.arange(1, len(table) + 1)
    one = (sums - main.max(axis=1, keepdims=True)) / (count + 1)
    both = (sums - main.sum(axis=1, keepdims=True)) / (count + 2)
    multiplier = np.minimum(np.minimum(one, both), sums / count).max(axis=1, keepdims=True).clip(0)
    result = point.copy()
    result[:-1, :2] = np.maximum(main + multiplier, 0)
    result[:-1, 2:] = np.sign(table) * np.maximum(sizes - multiplier, 0)
    return result
