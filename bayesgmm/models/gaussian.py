"""The within-class likelihood of normal outcomes, with random effects integrated out in closed form.

Each person enters through cross-products, one set for each residual variance, and Woodbury's identity.
Cross-products that are the same for everyone are kept once.
"""

from collections.abc import Mapping

import numpy as np
import pytensor.tensor as pt

from bayesgmm.data.memory import require_memory
from bayesgmm.data.panel import Panel
from bayesgmm.data.patterns import pad
from bayesgmm.families.base import Tensor, Tensors
from bayesgmm.models.graph import total

#: Residual standard deviations stop at this share of a typical one, where Woodbury's identity keeps 8 digits.
FLOOR = 1e-4


def prepare(
    panel: Panel, x: np.ndarray, z: np.ndarray, wave: np.ndarray, waves: int
) -> dict[str, np.ndarray]:
    """Cross-products, with people on the last axis. Outcomes are taken about their least-squares fit."""
    people, slot = len(panel.ids), wave * len(panel.ids) + panel.person
    require_memory(
        3 * 8 * people * waves * (x.shape[1] + z.shape[1]) * x.shape[1],
        f"The products of {x.shape[1]} terms for {people:,} people" + f" at {waves} waves" * (waves > 1),
        "Use fewer terms, one residual variance, or a sample of the people.",
    )
    origin = np.linalg.lstsq(x.T @ x, x.T @ panel.y, rcond=None)[0]
    y = (panel.y - x @ origin)[:, None]

    def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """(Waves x left columns x right columns) by people."""
        sums = [
            np.bincount(slot, a * b, waves * people).reshape(waves, people) for a in left.T for b in right.T
        ]
        same = all((each == each[:, :1]).all() for each in sums) and right is not y
        kept = np.stack([each[:, :1] if same else pad(each, repeat=True) for each in sums], axis=1)
        return kept.reshape(-1, kept.shape[-1])

    one = np.ones_like(y)
    arrays = {"origin": origin, "rows": products(one, one), "xx": products(x, x)}
    arrays["xy_yy"] = products(np.hstack([x, y]), y)
    for i in range(z.shape[1]):
        arrays |= {f"z{i}y": products(z[:, [i]], y), f"z{i}x": products(z[:, [i]], x)}
        arrays |= {f"z{i}z{j}": products(z[:, [i]], z[:, [j]]) for j in range(i + 1)}
    return arrays


def within(data: Tensors, coef: Tensor, variance: Tensor, factor: list[list[Tensor]], classes: int) -> Tensor:
    """Classes by people.

    `variance` is classes (or one) by waves, and `factor` the rows of the random effects' Cholesky factor.
    """
    precision, b = 1 / variance, coef - data["origin"]

    def by_wave(values: Tensor) -> Tensor:
        return (precision[:, :, None] * values[:, None, :]).reshape((classes, -1))

    squares = (b[:, :, None] * b[:, None, :]).reshape((classes, -1))
    common = pt.dot(pt.log(2 * np.pi * variance), data["rows"]) + pt.dot(by_wave(squares), data["xx"])
    own = pt.dot(by_wave(pt.concatenate([-2 * b, np.ones((classes, 1))], axis=1)), data["xy_yy"])
    if factor:
        effects = range(len(factor))
        zr = [pt.dot(precision, data[f"z{i}y"]) - pt.dot(by_wave(b), data[f"z{i}x"]) for i in effects]
        zz = {(i, j): pt.dot(precision, data[f"z{i}z{j}"]) for i in effects for j in range(i + 1)}
        log_determinant, explained = woodbury(factor, zz, zr)
        common, own = common + log_determinant, own - explained
    return -0.5 * (common + own)


def woodbury(
    factor: list[list[Tensor]], zz: Mapping[tuple[int, int], Tensor], zr: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """log|M| and u'M⁻¹u for M = I + L'(Z'WZ)L and u = L'Z'Wr, by elimination written out entry by entry."""
    size = len(factor)

    def project(vector: list[Tensor], column: int) -> Tensor:
        return total(factor[i][column] * vector[i] for i in range(column, size))

    half = [
        [project([zz[max(i, j), min(i, j)] for j in range(size)], b) for i in range(size)]
        for b in range(size)
    ]
    m = {(a, b): project(half[b], a) + float(a == b) for a in range(size) for b in range(a + 1)}
    u = [project(zr, a) for a in range(size)]
    determinant, explained = 1.0, 0.0
    for a in range(size):
        inverse = 1 / m[a, a]
        determinant, explained = determinant * m[a, a], explained + pt.sqr(u[a]) * inverse
        for i in range(a + 1, size):
            u[i] = u[i] - (m[i, a] * inverse) * u[a]
            for j in range(a + 1, i + 1):
                m[i, j] = m[i, j] - m[i, a] * inverse * m[j, a]
    return pt.log(determinant), explained
