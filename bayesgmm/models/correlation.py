"""Normal errors that are correlated within a person."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
import pytensor.tensor as pt

from bayesgmm.data.panel import Panel
from bayesgmm.data.patterns import distinct_rows, pad
from bayesgmm.errors import DataError, ModelError
from bayesgmm.families.base import Family, Tensor, Tensors
from bayesgmm.families.special import LOG_ROOT_2PI
from bayesgmm.models import cells, gaussian
from bayesgmm.models.extras import ScaleBlock
from bayesgmm.models.graph import Graph
from bayesgmm.models.priors import Prior, Priors
from bayesgmm.models.random_effects import partial_correlations

type Prepared = tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]
MAX_WAVES = 20
_TINY = 1e-12


class Correlation(ABC):
    """A correlation structure, reported as ``residual_corr``. It differs by class where `sigma` does."""

    def __init__(self, family: Family, sigma: ScaleBlock, panel: Panel, priors: Priors, random: bool) -> None:
        if panel.counts.max() < 2 + random:
            raise ModelError(
                f"residual={family.correlation!r} needs some people with {2 + random} or more visits. "
                "Use independent errors."
            )
        self.family, self.sigma, self.copies = family, sigma, sigma.shape[0]
        self.lkj = priors.declare("residual_corr", Prior("LKJ", eta=2), "the errors' correlation", ["LKJ"])

    @abstractmethod
    def prepare(self, panel: Panel, x: np.ndarray, z: np.ndarray, label: np.ndarray) -> Prepared:
        """As `cells.prepare`, from the designs of the curve and of any random effects."""

    @abstractmethod
    def within(
        self,
        graph: Graph,
        data: Tensors,
        coef: Tensor,
        variance: Tensor,
        factor: list[list[Tensor]],
        classes: int,
    ) -> Tensor:
        """Report the correlations, and return the log-likelihood as `gaussian.within` does."""

    @abstractmethod
    def matrices(self, values: Mapping[str, np.ndarray], times: np.ndarray) -> np.ndarray:
        """From people by visit times, their errors' correlations: classes (or one) by people by visits by visits."""

    @abstractmethod
    def singular(self, values: Mapping[str, np.ndarray]) -> bool:
        """Whether some errors fix others exactly."""


class Autoregressive(Correlation):
    """Errors whose correlation is ``residual_corr`` to the power of the time between them, in usual gaps.

    It can be negative only where all gaps are multiples of the usual one.
    """

    def __init__(self, family: Family, sigma: ScaleBlock, panel: Panel, priors: Priors, random: bool) -> None:
        super().__init__(family, sigma, panel, priors, random)
        gaps = np.diff(panel.times)[np.diff(panel.person) == 0]
        self.lag = float(np.quantile(gaps, 0.5, method="lower"))
        self.signed = bool((self._steps(gaps) % 1 == 0).all())

    def _steps(self, gaps: np.ndarray) -> np.ndarray:
        steps = gaps / self.lag
        return np.where((np.abs(steps - steps.round()) < 1e-6) & (steps > 0.5), steps.round(), steps)

    def _odd(self, steps: np.ndarray) -> np.ndarray:
        """Where a negative correlation stays negative. Between whole steps, the nearest one decides."""
        return steps.round() % 2 == 1

    def prepare(self, panel: Panel, x: np.ndarray, z: np.ndarray, label: np.ndarray) -> Prepared:
        later = np.append(False, np.diff(panel.person) == 0)
        steps = np.where(later, self._steps(np.diff(panel.times, prepend=0)), 1.0)
        designs = {"eta": x, "steps": steps[:, None], "later": later[:, None] * 1.0}
        designs |= {"odd": self._odd(steps)[:, None] * 1.0} if self.signed else {}
        for name, matrix in {"x": x, "y": panel.y[:, None], **({"z": z} if z.size else {})}.items():
            designs[f"{name}_before"] = np.roll(matrix, 1, axis=0) * later[:, None]
        return cells.prepare(panel, self.family, designs | ({"z": z} if z.size else {}), label, runs=True)

    def within(
        self,
        graph: Graph,
        data: Tensors,
        coef: Tensor,
        variance: Tensor,
        factor: list[list[Tensor]],
        classes: int,
    ) -> Tensor:
        rho = partial_correlations(
            graph, "residual_corr", self.lkj, 2, self.copies, 0.6 if self.signed else 0
        )
        rho = 2 * rho - 1 if self.signed else rho
        dims = self.sigma.dims | {"lag": [self.lag]}
        graph.report(
            "residual_corr",
            rho if self.sigma.dims else rho[0],
            dims,
            "correlation" if self.signed else "unit",
        )
        carried = pt.exp(0.5 * pt.log(pt.sqr(rho) + 1e-300) * data["rows_steps"]) * data["rows_later"]
        if self.signed:
            carried = pt.switch((rho < 0) & (data["rows_odd"] > 0), -carried, carried)
        # Each error less what it carries over from the one before is independent of all earlier ones.
        runs, fresh = cells.Runs(data, classes), variance * (1 + _TINY - pt.sqr(carried))
        weight, before = runs.laid(1 / fresh), data["rows_y_before"] - pt.dot(coef, data["rows_x_before"])
        error = runs.laid(data["rows_y"] - pt.dot(coef, data["rows_eta"]) - carried * before)
        deviance = runs.total(weight * pt.sqr(error) + runs.laid(pt.log(fresh)))
        if factor:
            effects = range(len(factor))
            z = [
                runs.laid(data["rows_z"][i][None] - carried * data["rows_z_before"][i][None]) for i in effects
            ]
            zz = {(i, j): runs.total(weight * z[i] * z[j]) for i in effects for j in range(i + 1)}
            log_determinant, explained = gaussian.woodbury(
                factor, zz, [runs.total(weight * v * error) for v in z]
            )
            deviance = deviance + log_determinant - explained
        return data["constant"] - 0.5 * deviance

    def matrices(self, values: Mapping[str, np.ndarray], times: np.ndarray) -> np.ndarray:
        rho = np.reshape(values["residual_corr"], (-1, 1, 1, 1))
        steps = self._steps(np.diff(times, prepend=times[:, :1]))
        place, sign = steps.cumsum(axis=1), 1 - 2 * (self._odd(steps).cumsum(axis=1) % 2)
        size = np.abs(rho) ** np.abs(place[:, :, None] - place[:, None])
        return np.where(rho < 0, size * sign[:, :, None] * sign[:, None], size)

    def singular(self, values: Mapping[str, np.ndarray]) -> bool:
        return bool(np.abs(values["residual_corr"]).max() > 1 - 1e-8)


class Unstructured(Correlation):
    """A free correlation between every two waves."""

    def __init__(self, family: Family, sigma: ScaleBlock, panel: Panel, priors: Priors, random: bool) -> None:
        if random:
            raise ModelError(
                "residual='unstructured' already frees every covariance, so random effects cannot be told from "
                "it. Remove them, or use residual='ar1'."
            )
        super().__init__(family, sigma, panel, priors, random)
        self.waves = np.unique(panel.times)
        if len(self.waves) > MAX_WAVES:
            raise ModelError(
                f"residual='unstructured' takes at most {MAX_WAVES} waves, not {len(self.waves)}. "
                "Use residual='ar1' or random effects."
            )
        self.pairs, seen = np.tril_indices(len(self.waves), -1), self._wide(panel, np.ones(len(panel.y)))
        for i, j in np.argwhere(np.tril(seen @ seen.T == 0)):
            raise DataError(
                f"Nobody is seen at both {panel.roles.time} {self.waves[j]:g} and {self.waves[i]:g}, so their "
                "correlation is unknown. Use residual='ar1' or random effects."
            )

    def _wide(self, panel: Panel, values: np.ndarray) -> np.ndarray:
        """Waves by people, with zeros for missed visits."""
        wide = np.zeros((len(self.waves), len(panel.ids)))
        wide[self.sigma.wave(panel.frame), panel.person] = values
        return wide

    def prepare(self, panel: Panel, x: np.ndarray, z: np.ndarray, label: np.ndarray) -> Prepared:
        seen = self._wide(panel, np.ones(len(x)))
        first, attendance = distinct_rows(seen)
        arrays = {
            "y": pad(self._wide(panel, panel.y)),
            "x": np.array([pad(self._wide(panel, column)).ravel() for column in x.T]),
            "constant": pad(-LOG_ROOT_2PI * seen.sum(axis=0)),
            "seen": seen[:, :1] if len(first) == 1 else pad(seen[:, first]),
        }
        people = np.arange(len(panel.ids))
        return arrays | ({"attendance": pad(attendance)} if len(first) > 1 else {}), people, people

    def within(
        self,
        graph: Graph,
        data: Tensors,
        coef: Tensor,
        variance: Tensor,
        factor: list[list[Tensor]],
        classes: int,
    ) -> Tensor:
        def own(values: Tensor) -> Tensor:
            return values[..., data["attendance"]] if "attendance" in data else values

        size, seen, sd = len(self.waves), data["seen"], pt.sqrt(variance)
        covariance = (self._build(graph) + _TINY * np.eye(size)) * sd[:, :, None] * sd[:, None]
        # A missed visit stands in as an independent zero of unit variance, which adds nothing.
        left = covariance[..., None] * (seen[:, None] * seen) + np.eye(size)[..., None] * (1 - seen)
        errors = data["y"] - pt.dot(coef, data["x"]).reshape((classes, size, -1))
        squares = 0
        log_determinant = 0
        for wave in range(size):
            pivot = left[:, 0, 0]
            squares = squares + pt.sqr(errors[:, 0]) * own(1 / pivot)
            log_determinant = log_determinant + pt.log(pivot)
            if wave < size - 1:
                slopes = left[:, 1:, 0] / pivot[:, None]
                errors = errors[:, 1:] - own(slopes) * errors[:, :1]
                left = left[:, 1:, 1:] - slopes[:, :, None] * left[:, :1, 1:]
        return data["constant"] - 0.5 * (squares + own(log_determinant))

    def _build(self, graph: Graph) -> Tensor:
        """Report the correlations, and return them: classes (or one) by waves by waves."""
        size, (rows, columns) = len(self.waves), self.pairs
        place = np.eye(size * size)[rows * size + columns]
        share = partial_correlations(graph, "residual_corr", self.lkj, size, self.copies)
        partial, log_rest = (
            pt.dot(each, place).reshape((self.copies, size, size))
            for each in (2 * share - 1, pt.log(4 * share * (1 - share) + 1e-300))
        )
        root = (partial + np.eye(size)) * pt.exp(0.5 * (pt.cumsum(log_rest, axis=2) - log_rest))
        matrix = (root[:, :, None] * root[:, None]).sum(axis=3)
        shown = pt.dot(matrix.reshape((self.copies, size * size)), place.T)
        pairs = [
            f"{self.waves[j]:.10g} with {self.waves[i]:.10g}" for i, j in zip(rows, columns, strict=True)
        ]
        dims = self.sigma.dims | {"wave_pair": pairs}
        graph.report("residual_corr", shown if self.sigma.dims else shown[0], dims, "correlation")
        return matrix

    def _full(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        lower = np.zeros((self.copies, len(self.waves), len(self.waves)))
        lower[:, *self.pairs] = np.reshape(values["residual_corr"], (self.copies, -1))
        return lower + lower.mT + np.eye(len(self.waves))

    def matrices(self, values: Mapping[str, np.ndarray], times: np.ndarray) -> np.ndarray:
        if len(unseen := np.setdiff1d(times, self.waves)):
            raise DataError(
                f"The errors' covariance is known at {self.waves.tolist()} only, not {unseen[0]:g}."
            )
        full, wave = self._full(values), np.searchsorted(self.waves, times)
        if np.linalg.eigvalsh(full).min() < -1e-8:
            raise ModelError(f"residual_corr={values['residual_corr']} is no possible set of correlations.")
        return full[:, wave[:, :, None], wave[:, None]]

    def singular(self, values: Mapping[str, np.ndarray]) -> bool:
        return bool(np.linalg.eigvalsh(np.nan_to_num(self._full(values))).min() < 1e-6)


CORRELATIONS: dict[str, type[Correlation]] = {"ar1": Autoregressive, "unstructured": Unstructured}
