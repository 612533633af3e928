"""A model's reported parameters as one named vector."""

import difflib
from collections.abc import Iterable

import numpy as np

from bayesgmm.errors import ModelError
from bayesgmm.inference.target import Target, jacobian
from bayesgmm.models.base import Model
from bayesgmm.models.graph import CLASS
from bayesgmm.models.sem.model import SEM
from bayesgmm.models.sem.table import compact

type Names = str | Iterable[str] | None


class Parameters:
    """The parameters that a fit's ``summary()`` lists, by the same `names`."""

    def __init__(self, model: Model, target: Target) -> None:
        self.target, graph = target, target.graph
        self.names: list[str] = []
        self._synonyms: list[set[str]] = []
        for quantity in graph.summarised:
            for name, entry in zip(graph.names(quantity), graph.entries(quantity), strict=True):
                self._add(model, quantity, name, entry)

    def _add(self, model: Model, quantity: str, name: str, entry: dict[str, str]) -> None:
        parts = list(entry.values())
        terms = [part for dim, part in entry.items() if dim != CLASS]
        synonyms = [f"{quantity}[{term}]" for term in terms] + terms[:1] * (
            quantity in ("coef", "shared", "mean")
        )
        if isinstance(model, SEM):
            name, table = parts[0], model.table
            rows = [row for row in table.rows if row.parameter >= 0 and table.names[row.parameter] == name]
            synonyms = [text for row in rows for text in (row.name, row.label) if text]
            synonyms += [f"{row.rhs}~~{row.lhs}" for row in rows if row.op == "~~"]
        self.names.append(name)
        self._synonyms.append({compact(text) for text in (quantity, *synonyms)})

    def find(self, names: Names, argument: str) -> np.ndarray:
        """The positions of some parameters. A name such as ``"loading"`` or ``"coef[age]"`` may mean several."""
        found: set[int] = set()
        for name in [names] if isinstance(names, str) else [] if names is None else names:
            key = compact(str(name))
            matches = [n for n, own in enumerate(self.names) if key == compact(own)]
            matches = matches or [n for n, synonyms in enumerate(self._synonyms) if key in synonyms]
            if not matches:
                near = difflib.get_close_matches(str(name), self.names, 1)
                hint = f"Did you mean {near[0]!r}? " if near else ""
                raise ModelError(
                    f"{argument} names {name!r}, which is no free parameter. {hint}The model has {self.names[:40]}."
                )
            found.update(matches)
        return np.array(sorted(found), int)

    @property
    def derived(self) -> np.ndarray:
        """The positions of those that only restate others."""
        return np.flatnonzero([bool(synonyms & {"defined", "zero_share"}) for synonyms in self._synonyms])

    def values(self, points: np.ndarray) -> np.ndarray:
        """Points by parameters."""
        return self.target.graph.flatten(self.target.report(points))

    def slopes(self, u: np.ndarray) -> np.ndarray:
        """Parameters by working coordinates."""
        return jacobian(self.values, u).T


def unit_rows(matrix: np.ndarray) -> np.ndarray:
    """Rows scaled to length one, which takes the parameters' units out of a comparison."""
    return matrix / np.maximum(np.linalg.norm(matrix, axis=-1, keepdims=True), 1e-300)


def split_space(slopes: np.ndarray, space: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal columns within `space`: those along which some parameters change, and those along which none do."""
    if not len(slopes):
        return space[:, :0], space
    _, roots, axes = np.linalg.svd(unit_rows(slopes) @ space)
    rank = int((roots > 1e-7).sum())
    return space @ axes[:rank].T, space @ axes[rank:].T
