"""Priors that print readably and can be overridden by name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesgmm.errors import ModelError

# Each distribution's parameters, as PyMC names them, with a default where one is natural.
_PARAMETERS: dict[str, dict[str, float | None]] = {
    "Normal": {"mu": 0.0, "sigma": None},
    "StudentT": {"nu": None, "mu": 0.0, "sigma": None},
    "LogNormal": {"mu": 0.0, "sigma": None},
    "HalfNormal": {"sigma": None},
    "HalfStudentT": {"nu": None, "sigma": None},
    "HalfCauchy": {"beta": None},
    "Exponential": {"lam": None},
    "Gamma": {"alpha": None, "beta": None},
    "InverseGamma": {"alpha": None, "beta": None},
    "LKJ": {"eta": None},
    "Horseshoe": {"expected": 3.0, "slab": 1.0},
}
REAL = ("Normal", "StudentT")
POSITIVE = ("LogNormal", "HalfNormal", "HalfStudentT", "HalfCauchy", "Exponential", "Gamma", "InverseGamma")


class Prior:
    """A prior distribution, named and parametrised as in PyMC.

    Where a parameter differs by class, a list gives one value for each class.

    Examples
    --------
    >>> Prior("Normal", sigma=2)
    Normal(mu=0, sigma=2)
    """

    def __init__(self, distribution: str, **parameters: float | Sequence[float]) -> None:
        if distribution not in _PARAMETERS:
            raise ModelError(f"Prior({distribution!r}) is unknown. Use one of {list(_PARAMETERS)}.")
        given = _PARAMETERS[distribution] | parameters
        if len(given) > len(_PARAMETERS[distribution]) or any(value is None for value in given.values()):
            wanted = ", ".join(_PARAMETERS[distribution])
            raise ModelError(f"Prior({distribution!r}) takes {wanted}; it was given {list(parameters)}.")
        self.distribution = distribution
        self.parameters = {name: np.asarray(value, dtype=float) for name, value in given.items()}
        for name, value in self.parameters.items():
            if value.ndim > 1 or not np.isfinite(value).all() or (name != "mu" and (value <= 0).any()):
                kind = "finite" if name == "mu" else "positive"
                raise ModelError(f"In Prior({distribution!r}), {name}={value} must be a {kind} number.")

    def __repr__(self) -> str:
        def show(value: np.ndarray) -> str:
            return f"{value:.4g}" if value.ndim == 0 else f"[{', '.join(f'{v:.4g}' for v in value)}]"

        return f"{self.distribution}({', '.join(f'{k}={show(v)}' for k, v in self.parameters.items())})"


@dataclass
class _Entry:
    prior: Prior
    meaning: str


class Priors(Mapping[str, Prior]):
    """A model's priors by name: the user's where given, else the defaults."""

    def __init__(self, given: Mapping[str, Prior] | None) -> None:
        self.given = dict(given or {})
        self._entries: dict[str, _Entry] = {}
        self._prefix = ""
        for name, prior in self.given.items():
            if not isinstance(prior, Prior):
                raise ModelError(
                    f"priors[{name!r}] is {prior!r}. Give a Prior, such as Prior('Normal', sigma=1)."
                )

    def scoped(self, prefix: str) -> "Priors":
        """A view for a part of the model, whose names all start with a prefix."""
        view = Priors({k.removeprefix(prefix): v for k, v in self.given.items() if k.startswith(prefix)})
        view._entries, view._prefix = self._entries, prefix
        return view

    def declare(
        self, name: str, default: Prior, meaning: str, kinds: Sequence[str], classes: int = 0
    ) -> Prior:
        """Register a prior and return the one in force. `classes` is the length that a list may have."""
        prior, name = self.given.get(name, default), self._prefix + name
        if prior.distribution not in kinds:
            raise ModelError(f"The prior {name!r} cannot be {prior.distribution}. Use one of {list(kinds)}.")
        for key, value in prior.parameters.items():
            if value.ndim and len(value) != classes:
                allowed = f"one number or {classes}, one per class" if classes else "one number"
                raise ModelError(f"In the prior {name!r}, {key}={value.tolist()} must be {allowed}.")
        self._entries[name] = _Entry(prior, meaning)
        return prior

    def refuse_unused(self) -> None:
        """Refuse a given name that the model did not declare."""
        for name in self.given.keys() - self._entries.keys():
            raise ModelError(
                f"This model has no prior named {name!r}. Use one of {list(self)}, or name one coefficient "
                "as summary() does, without its class: 'coef[age]', 'shared[x]', 'membership[x]'."
            )

    def meaning(self, name: str) -> str:
        """What a prior is a prior of."""
        return self._entries[name].meaning

    def __getitem__(self, name: str) -> Prior:
        return self._entries[name].prior

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        lines = [(f"{name} ~ {entry.prior}", entry.meaning) for name, entry in self._entries.items()]
        width = max((len(left) for left, _ in lines), default=0)
        return "\n".join(f"{left:<{width}}  {meaning}" for left, meaning in lines)
