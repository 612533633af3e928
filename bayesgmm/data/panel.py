"""A long table to a checked panel: the rows and people that a model uses, and those it leaves out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd

from bayesgmm.data.codes import as_numbers
from bayesgmm.data.formula import require_columns
from bayesgmm.data.patterns import spans
from bayesgmm.errors import DataError


@dataclass(frozen=True)
class Roles:
    """What each column is for.

    Attributes
    ----------
    optional : sequence of str
        The columns in which a missing value does not cost the row.
    ongoing : bool
        Whether people may yet be seen again, so that their last visit is no sign of dropout.
    """

    subject: str
    time: str
    outcome: str
    by_row: Sequence[str] = ()
    by_person: Sequence[str] = ()
    exposure: str | None = None
    weight: str | None = None
    optional: Sequence[str] = ()
    ongoing: bool = False

    @property
    def numeric(self) -> list[str]:
        return [self.outcome, self.time, *([self.exposure] if self.exposure else [])]

    @property
    def values(self) -> list[str]:
        """Every column but the subject's and the weight's."""
        names = dict.fromkeys([*self.numeric, *self.by_row, *self.by_person])
        return [name for name in names if name != self.subject]


@dataclass(frozen=True)
class Panel:
    """The usable rows, grouped by person and sorted by time.

    People stand in an order set by their data alone, so that neither the order of the rows nor the
    type of the id can change a result.

    Attributes
    ----------
    frame : DataFrame
        The rows used. Its index gives their positions in the user's table.
    person : ndarray
        Each row's position in `ids`.
    left_out : dict
        Counts of the rows and people not used, by reason.
    room : pair of int
        The fewest cells and patterns to lay out, so that panels with other outcomes can share compiled code.
    """

    roles: Roles
    frame: pd.DataFrame
    person: np.ndarray
    ids: pd.Index
    left_out: dict[str, int] = field(default_factory=dict)
    room: tuple[int, int] = (0, 0)

    @property
    def y(self) -> np.ndarray:
        return self.frame[self.roles.outcome].to_numpy(float)

    @property
    def times(self) -> np.ndarray:
        return self.frame[self.roles.time].to_numpy(float)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each person's first row."""
        return np.flatnonzero(np.diff(self.person, prepend=-1))

    @property
    def counts(self) -> np.ndarray:
        """Each person's number of rows."""
        return np.diff(self.starts, append=len(self.person))

    @property
    def gaps(self) -> list[str]:
        """The person-level covariates that some people lack."""
        named = [name for name in self.roles.by_person if name in self.roles.optional]
        return [name for name in named if self.frame[name].hasnans]

    @property
    def people(self) -> pd.DataFrame:
        """One row per person, for person-level covariates."""
        return self.frame.iloc[self.starts]

    @cached_property
    def weights(self) -> np.ndarray:
        """Each person's sampling weight. Their mean is one."""
        if self.roles.weight is None:
            return np.ones(len(self.ids))
        relative = _relative(self.frame[self.roles.weight].to_numpy()[self.starts])
        return relative / relative.mean()

    def take(self, people: np.ndarray) -> "Panel":
        """The panel of some people, given as rising positions in `ids`."""
        rows = np.isin(self.person, people)
        return Panel(
            self.roles, self.frame[rows], np.searchsorted(people, self.person[rows]), self.ids[people]
        )

    def where(self, rows: np.ndarray, roles: Roles) -> tuple["Panel", np.ndarray]:
        """The panel of some rows under other roles, and the positions in `ids` of the people who have any."""
        person, people = pd.factorize(self.person[rows])
        return Panel(roles, self.frame[rows], person, self.ids[people]), people

    def completed(self, people: np.ndarray, covariates: pd.DataFrame) -> "Panel":
        """Copies of these people, who may repeat, with one row each of person-level covariates put in."""
        counts = self.counts[people]
        person = np.repeat(np.arange(len(people)), counts)
        frame = self.frame.iloc[spans(self.starts[people], counts)]
        columns = {name: values.array.take(person) for name, values in covariates.items()}
        return Panel(self.roles, frame.assign(**columns), person, self.ids[people])

    def filled(self) -> "Panel":
        """The panel with each gap filled by a quantile of the known values, to fix knots, levels and scales on."""
        if not (gaps := self.gaps):
            return self
        people = self.people[gaps].reset_index(drop=True)
        for name in gaps:
            known, lacking = people[name].dropna().sort_values(), people[name].isna()
            places = (np.arange(lacking.sum()) + 0.5) / lacking.sum() * len(known)
            people.loc[lacking, name] = known.iloc[places.astype(int)].to_numpy()
        return self.completed(np.arange(len(self.ids)), people)

    def with_outcome(self, y: np.ndarray) -> "Panel":
        """The same people and visits with other outcomes."""
        return replace(self, frame=self.frame.assign(**{self.roles.outcome: y}))

    def refuse(self, bad: np.ndarray, column: str, remedy: str) -> None:
        """Raise a `DataError` about the first of the bad rows, if there is one."""
        if bad.any():
            _refuse(self.frame, self.roles, bad, column, remedy)


def left_out_text(left_out: Mapping[str, int]) -> str:
    """Counts of rows and people by reason, in words."""
    one = {"rows": "row", "people": "person"}
    words = ((n, *reason.partition(" ")[::2]) for reason, n in left_out.items())
    return "; ".join(f"{n:,} {one.get(noun, noun) if n == 1 else noun} {rest}" for n, noun, rest in words)


def require_frame(data: pd.DataFrame) -> pd.DataFrame:
    """Refuse data that are not a DataFrame."""
    if not isinstance(data, pd.DataFrame):
        raise DataError(
            f"data must be a pandas DataFrame, not {type(data).__name__}. read_table opens files."
        )
    return data


def person_level(data: pd.DataFrame, subject: str, names: Sequence[str]) -> list[str]:
    """Those of the columns whose known values change within nobody."""
    person = pd.factorize(data[subject])[0]
    codes = {name: pd.factorize(data[name])[0] for name in names}
    return [name for name, code in codes.items() if _constant(code[code >= 0], person[code >= 0], len(data))]


def _constant(codes: np.ndarray, person: np.ndarray, people: int) -> bool:
    some = np.zeros(people, int)
    some[person] = codes
    return bool((some[person] == codes).all())


def build_panel(data: pd.DataFrame, roles: Roles) -> Panel:
    """Check the columns that a model needs, and keep the rows that it can use."""
    columns = list(dict.fromkeys([roles.subject, *roles.values, *([roles.weight] if roles.weight else [])]))
    require_columns(columns, require_frame(data).columns, "the model")
    frame = data[columns].reset_index(drop=True)
    if frame[roles.subject].isna().any():
        row = data.index[frame[roles.subject].isna().argmax()]
        raise DataError(
            f"Column {roles.subject!r} is empty in row {row}. Give every row an id, or drop the row."
        )
    person, ids = pd.factorize(frame[roles.subject])
    for name in columns[1:]:
        frame[name] = checked_column(frame, roles, name)
    for name in roles.by_person:
        frame[name] = _per_person(frame, person, roles, name)
    keep, left_out = _usable(frame, person, roles)
    if roles.weight:
        frame[roles.weight] = _per_person(frame, person, roles, roles.weight)
        keep = _with_weight(frame, person, roles, keep, left_out)
    if not keep.any():
        reasons = left_out_text(left_out) or "the table is empty"
        raise DataError(f"No row can be used ({reasons}). Check the columns {roles.values}.")
    frame, person = frame[keep], person[keep]
    present = _in_order(frame, person, roles)
    place = np.zeros(len(ids), int)
    place[present] = np.arange(len(present))
    order = np.lexsort((frame[roles.time].to_numpy(), place[person]))
    panel = Panel(
        roles, frame.iloc[order], place[person][order], ids[present].rename(roles.subject), left_out
    )
    repeated = np.append(False, (np.diff(panel.person) == 0) & (np.diff(panel.times) == 0))
    panel.refuse(repeated, roles.time, "That person has two rows at that time: drop or combine them.")
    return panel


def _in_order(frame: pd.DataFrame, person: np.ndarray, roles: Roles) -> np.ndarray:
    """The people who have rows, sorted by a hash of their data and then by weight."""
    present = np.flatnonzero(np.bincount(person))
    history, weight = np.zeros(present[-1] + 1, np.uint64), np.zeros(present[-1] + 1)
    np.add.at(history, person, pd.util.hash_pandas_object(frame[roles.values], index=False).to_numpy())
    if roles.weight:
        weight[person] = _relative(frame[roles.weight].to_numpy())
        present = present[np.argsort(weight[present], kind="stable")]
    return present[np.argsort(history[present], kind="stable")]


def _relative(weights: np.ndarray) -> np.ndarray:
    """Weights as shares of the largest, to six digits, so that their unit leaves no trace in the last bit."""
    fraction, exponent = np.frexp(weights / weights.max())
    return np.ldexp(np.round(fraction * 2**22), exponent - 22)


def _with_weight(
    frame: pd.DataFrame, person: np.ndarray, roles: Roles, keep: np.ndarray, left_out: dict[str, int]
) -> np.ndarray:
    """The kept rows whose weight is positive. People with a weight of zero are counted in `left_out`."""
    weight = frame[roles.weight].to_numpy()
    if (bad := keep & ~(weight >= 0)).any():
        remedy = "A sampling weight must be positive; a weight of 0 leaves the person out."
        _refuse(frame, roles, bad, str(roles.weight), remedy)
    if (zero := keep & (weight == 0)).any():
        left_out["people with a weight of zero"] = len(pd.unique(person[zero]))
    return keep & ~zero


def _refuse(frame: pd.DataFrame, roles: Roles, bad: np.ndarray, column: str, remedy: str) -> NoReturn:
    rows = frame[bad]
    value, who = rows[column].iloc[:1].tolist()[0], rows[roles.subject].iloc[:1].tolist()[0]
    shown = f"{value:.12g}" if isinstance(value, float) else repr(value)
    others = f" ({len(rows)} rows in all)" if len(rows) > 1 else ""
    raise DataError(f"Column {column!r} has the value {shown} for {roles.subject} {who!r}{others}. {remedy}")


def checked_column(frame: pd.DataFrame, roles: Roles, name: str) -> pd.Series:
    """Numbers as float64; text and categories unchanged where a factor may stand."""
    values = as_numbers(frame[name]) if name in roles.numeric else frame[name]
    if values.dtype == object:
        values = values.convert_dtypes()
    if values.dtype.kind in "mM":
        raise DataError(
            f"Column {name!r} holds dates or durations, such as {values.iloc[0]}. Turn them into numbers, "
            "such as years since the first visit: (dates - start).dt.days / 365.25."
        )
    if not pd.api.types.is_numeric_dtype(values):
        if name not in (*roles.numeric, roles.weight):
            return values
        numbers = pd.to_numeric(values.astype(object), errors="coerce")
        if (text := numbers.isna() & values.notna()).any():
            _refuse(
                frame,
                roles,
                text.to_numpy(),
                name,
                "It must hold numbers: recode that value or leave it empty.",
            )
        values = numbers
    values = values.astype(float)
    if (infinite := np.isinf(values.to_numpy())).any():
        _refuse(frame, roles, infinite, name, "Correct it or leave it empty.")
    return values


def refuse_changes(column: str, ids: pd.Index, remedy: str) -> None:
    """Refuse a person-level column if there are any people within whom it changes."""
    if len(ids):
        raise DataError(
            f"Column {column!r} must have one value per person, but it changes within {len(ids):,} "
            f"{'people' if len(ids) > 1 else 'person'} ({ids.name} {', '.join(map(repr, ids[:5].tolist()))}). {remedy}"
        )


def _per_person(frame: pd.DataFrame, person: np.ndarray, roles: Roles, name: str) -> pd.Series:
    """A person's one value, spread over all their rows."""
    first = frame[name].groupby(person).transform("first")
    changes = (frame[name].notna() & (frame[name] != first)).to_numpy(bool, na_value=False)
    if changes.any():
        remedy = (
            "Use one weight for each person, such as that of the first wave."
            if name == roles.weight
            else "Use its first value or its mean, or move it to the trajectory formula as a time-varying covariate."
        )
        refuse_changes(name, pd.Index(frame.loc[changes, roles.subject]).unique(), remedy)
    return first


def _usable(frame: pd.DataFrame, person: np.ndarray, roles: Roles) -> tuple[np.ndarray, dict[str, int]]:
    """The rows to keep, and a count of the others by reason."""
    keep = np.ones(len(frame), bool)
    left_out = {}
    for name in (name for name in roles.by_person if name not in roles.optional):
        missing = keep & frame[name].isna().to_numpy()
        left_out[f"people with no {name}"] = len(np.unique(person[missing]))
        keep &= ~missing
    people = len(pd.unique(person[keep]))
    for name in (name for name in roles.values if name not in roles.optional):
        missing = keep & frame[name].isna().to_numpy()
        left_out[f"rows missing {name}"] = int(missing.sum())
        keep &= ~missing
    if roles.exposure:
        exposure, y = frame[roles.exposure].to_numpy(), frame[roles.outcome].to_numpy()
        if (bad := keep & ((exposure < 0) | ((exposure == 0) & (y != 0)))).any():
            _refuse(
                frame, roles, bad, roles.exposure, "Exposure must be positive, or zero with a count of zero."
            )
        left_out["rows with no time at risk"] = int((keep & (exposure == 0)).sum())
        keep &= exposure != 0
    left_out["people with no usable row"] = people - len(pd.unique(person[keep]))
    return keep, {reason: count for reason, count in left_out.items() if count}
