"""Constraints on reported parameters, as a surface in the working coordinates of some cells side by side."""

from dataclasses import dataclass

import numpy as np

from bayesgmm.inference.target import Objective
from bayesgmm.trees.parameters import Parameters

_MET = 1e-8


@dataclass
class Constraints:
    """The parameters `fixed` have the values `fixed_at`, and those in `equal` are alike in all cells.

    Points are rows that hold the coordinates of one cell after another. Dividing by `units` takes the
    parameters to the scale of the coordinates.
    """

    parameters: Parameters
    fixed: np.ndarray
    fixed_at: np.ndarray
    equal: np.ndarray
    cells: int
    units: np.ndarray

    def __bool__(self) -> bool:
        return bool(len(self.fixed) or len(self.equal))

    def _contrasts(self, values: np.ndarray) -> np.ndarray:
        """From anything by cells by parameters to anything by constraints."""
        scaled = values / self.units
        parts = scaled[..., self.fixed], (scaled[..., 1:, :] - scaled[..., :1, :])[..., self.equal]
        return np.concatenate([part.reshape(*values.shape[:-2], -1) for part in parts], axis=-1)

    def _gaps(self, points: np.ndarray) -> np.ndarray:
        values = self.parameters.values(points.reshape(len(points) * self.cells, -1))
        values[:, self.fixed] -= self.fixed_at
        return self._contrasts(values.reshape(len(points), self.cells, -1))

    def _normals(self, slopes: np.ndarray) -> np.ndarray:
        """From points by cells by `Parameters.slopes` to points by coordinates by constraints."""
        by_cell = np.einsum("ncpk,cd->nckdp", np.nan_to_num(slopes, posinf=0, neginf=0), np.eye(self.cells))
        return self._contrasts(by_cell.reshape(len(slopes), -1, *by_cell.shape[3:]))

    def hold(self, points: np.ndarray) -> np.ndarray:
        """Which points lie on the surface."""
        return np.abs(self._gaps(points)).max(axis=1) < 10 * _MET if len(points) else np.ones(0, bool)

    def linearised(self, slopes: np.ndarray, metrics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cheapest steps that change each constraint by one, and metrics that change none."""
        normals = self._normals(slopes)
        image = metrics @ normals
        corrections = image @ np.linalg.pinv(normals.mT @ image, rcond=1e-11, hermitian=True)
        return corrections, metrics - corrections @ image.mT

    def restored(self, points: np.ndarray, corrections: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points moved onto the surface along `corrections` by Newton's method, and which arrived."""
        for _ in range(20):
            gaps = self._gaps(points)
            if (arrived := np.abs(gaps).max(axis=1) < _MET).all():
                break
            step = np.matvec(self._local(points, corrections)[0], np.nan_to_num(gaps, posinf=0, neginf=0))
            points = points - step / np.abs(step).max(axis=1, keepdims=True).clip(1)
        return points, arrived

    def _local(self, points: np.ndarray, corrections: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The corrections scaled to the surface at these points, and its normals there."""
        slopes = [[self.parameters.slopes(u) for u in point.reshape(self.cells, -1)] for point in points]
        normals = self._normals(np.array(slopes))
        return corrections @ np.linalg.pinv(normals.mT @ corrections, rcond=1e-9), normals

    def along(self, objective: Objective, corrections: np.ndarray) -> Objective:
        """The objective at the place on the surface to which each point is restored."""

        def evaluate(points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            points, arrived = self.restored(points, corrections[rows])
            values, gradients = objective(points, rows)
            steps, normals = self._local(points, corrections[rows])
            return np.where(arrived, values, -np.inf), gradients - np.matvec(normals @ steps.mT, gradients)

        return evaluate
