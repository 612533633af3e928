"""Starting values and scales from the data's moments, and the check that the model is identified."""

from collections.abc import Sequence

import numpy as np

from bayesgmm.errors import ModelError
from bayesgmm.models.sem.saturated import Moments
from bayesgmm.models.sem.table import Row, Table

_TYPICAL_LOADING = 0.7
_WEAKEST = 0.03  # the least that a step of one moves the standardised moments


class Starts:
    """Where the search begins, in whatever units the data have.

    Attributes
    ----------
    values, units : ndarray
        Each free parameter's start, and the size of a large change in it.
    shift : ndarray
        ``theta + shift @ theta`` replaces each intercept by the mean at its predictors' means, which
        hardly correlates with the slopes.
    stretch : ndarray
        Set by `refuse_unidentified`. It lengthens the directions that hardly move the moments, as when the
        loadings of a slope are ages far from zero.
    """

    def __init__(self, table: Table, moments: Sequence[Moments]) -> None:
        self.table, self.moments = table, moments
        observed = len(table.outcomes) + len(table.covariates)
        covariance = np.mean([each.covariance for each in moments], axis=0)
        sd = np.sqrt(np.diag(covariance))
        self._correlation = covariance / np.outer(sd, sd)
        # Each variable's scale, and an observed variable that stands for it. A negative scale reverses that.
        self._proxy = dict(zip(table.variables[:observed], enumerate(sd), strict=True))
        for factor in table.latent:
            self._find_proxy(factor, ())
        self.scales = np.abs([self._proxy[name][1] for name in table.variables])
        free = [row for row in table.rows if row.parameter >= 0]
        which = np.array([row.parameter for row in free])
        self.values, self.units = (
            np.bincount(which, column) / np.bincount(which)
            for column in np.array([*map(self._guess, free)]).T
        )
        self._match_means(free)

    def _find_proxy(self, factor: str, path: tuple[str, ...]) -> tuple[int, float]:
        if factor in path:
            raise ModelError(
                f"The latent variable {factor!r} is measured by itself. Give it observed indicators."
            )
        if factor not in self._proxy:
            rows = [row for row in self.table.rows if row.lhs == factor and row.group == 0]
            found = [(*self._find_proxy(r.rhs, (*path, factor)), r.value) for r in rows if r.op == "=~"]
            markers = [(j, _TYPICAL_LOADING * sd / value) for j, sd, value in found if abs(value) > 0]
            variance = next(row.value for row in rows if row.kind == "variance")
            own = np.copysign(np.sqrt(variance) if variance > 0 else 1.0, found[0][1])
            self._proxy[factor] = min(markers, key=lambda m: abs(m[1])) if markers else (found[0][0], own)
        return self._proxy[factor]

    def _guess(self, row: Row) -> tuple[float, float]:
        (i, to), (j, source) = (self._proxy[name] for name in row.ends)
        correlation, latent = self._correlation[i, j] * np.sign(to * source), self.table.latent
        if row.op == "~~":
            unit = abs(to * source)
            measures = any(r.op == "=~" and r.rhs == row.lhs for r in self.table.rows)
            share = (
                (0.5 if measures else 1.0)
                if row.lhs == row.rhs
                else 0.4 * correlation * (row.lhs in latent and row.rhs in latent)
            )
        elif row.op == "~1":
            unit, share = abs(to), 0.0
        else:
            unit = abs(to / source)
            share = np.copysign(_TYPICAL_LOADING, correlation) if row.op == "=~" else 0.1 * correlation
        return share * unit if np.isnan(row.start) else row.start, unit

    def _means(self, theta: np.ndarray) -> np.ndarray:
        """Groups by variables."""
        table = self.table
        intercept, slopes, _ = table.implied(table.entries(theta))
        covariates = np.array([each.mean[len(table.outcomes) :] for each in self.moments])
        return intercept[..., 0] + np.matvec(slopes, covariates)

    def _match_means(self, free: list[Row]) -> None:
        """Choose the intercepts that reproduce the observed means best."""
        table, size = self.table, len(self.table.outcomes)
        which = np.flatnonzero(np.array(table.kinds) == "intercept")
        steps = np.diag(self.units)[which]
        base = self._means(self.values)[:, :size]
        if len(which):
            effects = (self._means(self.values + steps)[..., :size] - base) / self.scales[:size]
            gap = ([each.mean[:size] for each in self.moments] - base) / self.scales[:size]
            self.values += (
                np.linalg.lstsq(effects.reshape(len(which), -1).T, gap.ravel(), rcond=1e-9)[0] @ steps
            )
        means, self.shift = self._means(self.values), np.zeros((len(self.values),) * 2)
        owners = {row.parameter: (row.lhs, row.group) for row in reversed(free) if row.parameter in which}
        intercept_of = {owner: parameter for parameter, owner in owners.items()}
        for row in free:
            own = intercept_of.get((row.ends[0], row.group))
            if own is not None and row.op in ("=~", "~") and row.parameter not in which:
                self.shift[own, row.parameter] += means[row.group, table.place[row.ends[1]]]

    def refuse_unidentified(self, together: np.ndarray) -> int:
        """Refuse a model whose moments do not fix its parameters at a generic point; else count the moments.

        `together` marks, by group, the pairs of outcomes that somebody has both of.
        """
        table, size, rng = self.table, len(self.table.outcomes), np.random.default_rng(0)
        scales, count = self.scales, len(self.values)
        theta = np.where(np.array(table.kinds) == "intercept", 0, self.values) + self.units * rng.uniform(
            0.05, 0.2, count
        )
        columns = []
        for step in np.array_split(1e-20j * np.diag(self.units), -(-count // 16)):
            intercept, slopes, covariance = (
                part[..., :size, :].imag * 1e20 / scales[:size, None]
                for part in table.implied(table.entries(theta + step))
            )
            slopes = slopes * scales[size : size + len(table.covariates)]
            covariance = (covariance[..., :size] / scales[:size])[:, np.tril(together)]
            columns.append(
                np.hstack([part.reshape(len(step), -1) for part in (intercept, slopes, covariance)])
            )
        jacobian = np.vstack(columns)
        moments = jacobian.shape[1]
        axes, roots, _ = np.linalg.svd(jacobian, full_matrices=moments < count)
        rank = int((roots > 1e-9 * roots[0]).sum())
        if rank < count:
            loose = np.array(table.names)[np.linalg.norm(axes[:, rank:], axis=1) > 1e-5].tolist()
            why = f"it has {count} free parameters for {moments} means and covariances, and " * (
                count > moments
            )
            raise ModelError(
                f"The model is not identified: {why}the data cannot determine {', '.join(loose[:12])}"
                f"{' and others' * (len(loose) > 12)}. Fix or equate {count - rank} of them. Each factor needs a "
                "scale (a fixed loading or variance), and a free latent mean needs a fixed intercept."
            )
        self.stretch = axes * np.maximum(1, _WEAKEST / roots) @ axes.T
        return moments
