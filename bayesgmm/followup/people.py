"""Further person-level columns, lined up with the people of a fit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesgmm.data.codes import refuse_missing_codes
from bayesgmm.data.formula import require_columns
from bayesgmm.data.panel import Roles, checked_column, refuse_changes, require_frame
from bayesgmm.errors import DataError
from bayesgmm.models.latent_classes import LatentClasses


def source_table(model: LatentClasses, data: pd.DataFrame | None) -> pd.DataFrame:
    """The table to take further columns from, with the ids as a column."""
    data = model.data if data is None else require_frame(data)
    return (
        data.reset_index(model.subject)
        if model.subject not in data and model.subject in data.index.names
        else data
    )


def person_values(model: LatentClasses, data: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """One row for each of ``model.ids``. A value may stand on any or all of a person's rows."""
    require_columns([model.subject, *names], data.columns, "this analysis")
    person = model.ids.get_indexer(data[model.subject])
    if (person < 0).all():
        raise DataError(
            f"No {model.subject} in data= is among the fit's people: they look like "
            f"{data[model.subject].head(2).tolist()}, and the fit's like {model.ids[:2].tolist()}. Give both one type."
        )
    frame, person = data[person >= 0].reset_index(drop=True), person[person >= 0]
    roles, columns = Roles(model.subject, model.time, model.time), {}
    for name in names:
        values = checked_column(frame, roles, name).groupby(person)
        changes = values.nunique() > 1
        remedy = "Make a column that holds one value for each, such as the last."
        refuse_changes(name, model.ids[changes.index[changes]], remedy)
        columns[name] = values.first().reindex(range(len(model.ids)))
        columns[name].attrs = data.attrs
        refuse_missing_codes(columns[name])
    return pd.DataFrame(columns)


def complete(values: pd.DataFrame) -> tuple[np.ndarray, dict[str, int]]:
    """A mask of the people with every value, and a count of the others by reason."""
    keep, left_out = np.ones(len(values), bool), {}
    for name, missing in values.isna().items():
        if count := int((keep & missing).sum()):
            left_out[f"people with no {name}"] = count
        keep &= ~missing.to_numpy()
    if not keep.any():
        raise DataError(
            f"None of the fit's people has a value in all of {list(values)}. Check those columns."
        )
    return keep, left_out
