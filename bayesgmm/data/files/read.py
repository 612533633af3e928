"""One door for every file format."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bayesgmm.data.files import grids, labelled
from bayesgmm.data.files.columns import Conventions, compact, is_id, typed
from bayesgmm.errors import DataError


def read_table(
    path: str | os.PathLike[str],
    *,
    missing: Sequence[Any] | Mapping[str, Any] = (),
    text: Sequence[str] = (),
    skip: Sequence[int] = (),
    names: Sequence[str] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    labels: bool = True,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, SPSS, Stata, SAS or Parquet file.

    No option is needed unless the file is ambiguous, and then the error names the option.

    Parameters
    ----------
    path
        The file. Its extension gives the format; an unknown one means delimited text.
    missing
        Further codes for a missing value: ``[-99, "refused"]`` for all columns but ids, or
        ``{"income": [-9]}`` by column.
    text
        Columns to keep as written.
    skip
        Rows of a text or Excel file to leave out, counting from 1 at the top of the file.
    names
        The column names of a text or Excel file that has none, such as an Mplus data file.
    sheet
        The sheet to read, if a workbook has several.
    decimal
        ``"."`` or ``","``, if the file does not show whether ``1,234`` is near one or over a thousand.
    dayfirst
        Whether ``01/02/2024`` is in February, if the column does not show it.
    encoding
        The file's encoding, if it is not UTF-8, UTF-16 or Western Windows (cp1252).
    labels
        Whether SPSS and Stata value labels name categories. ``False`` keeps the numbers.

    Returns
    -------
    pandas.DataFrame

    Raises
    ------
    DataError
        If the file cannot be read, or can be read in more than one way.

    Examples
    --------
    >>> data = read_table("convictions.sav", missing=[-99])  # doctest: +SKIP
    """
    file, text = Path(path).expanduser(), _listed(text)
    if not file.is_file():
        raise DataError(f"There is no file at {str(file)!r}. Check its name and folder.")
    if decimal not in (None, ".", ","):
        raise DataError(f"decimal={decimal!r} is not a decimal mark. Use '.' or ','.")
    mark: str | None
    try:
        if file.suffix.lower() in labelled.SUFFIXES:
            table, mark = labelled.read(file, encoding), decimal or "."
        else:
            table, mark = grids.read(
                file,
                encoding=encoding,
                sheet=sheet,
                skip=_listed(skip),
                names=names,
                text=text,
                decimal=decimal,
            )
        data = _typed_table(table, missing, text, Conventions(mark, dayfirst))
        if data.empty:
            raise DataError("It has no rows of data. Export it again.")
    except (DataError, OSError) as error:
        raise DataError(f"{file.name}: {error}") from None
    return labelled.name_categories(data, table.attrs) if labels else data


def _typed_table(table: pd.DataFrame, missing: Any, text: list[str], style: Conventions) -> pd.DataFrame:
    by_column = isinstance(missing, Mapping)
    for name in [*text, *(missing if by_column else ())]:
        if name not in table:
            raise DataError(f"It has no column {name!r}. Its columns are {list(table.columns)}.")
    columns = {}
    for position, (name, values) in enumerate(table.items()):
        codes = _listed(missing.get(name, ()) if by_column else () if is_id(name) else missing)
        if values.dtype == "str":
            if codes or name in text:
                values = values.mask(values.str.strip().isin(["", *map(str, codes)]))
            values = values if name in text else typed(values, style, first=position == 0)
        if codes and values.dtype.kind in "iuf":
            values = values.mask(values.isin(pd.to_numeric(codes, errors="coerce")))
        elif codes:
            values = values.mask(values.isin(codes))
        columns[name] = values.array
    data = pd.DataFrame(columns, copy=False)
    if all(values.hasnans for _, values in data.items()):
        data = data.dropna(how="all", ignore_index=True)
    return pd.DataFrame({name: compact(values) for name, values in data.items()})


def _listed(value: Any) -> list[Any]:
    return list(value) if pd.api.types.is_list_like(value) else [value]
