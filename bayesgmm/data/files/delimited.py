"""Delimited text to rows of cells or, where the file is regular, straight to columns."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from charset_normalizer import from_bytes
from pyarrow import csv as arrow

from bayesgmm.data.files.columns import COMMON_MARKS
from bayesgmm.errors import DataError


class Delimited:
    """A text file's content as UTF-8, and its separator."""

    def __init__(self, file: Path, encoding: str | None) -> None:
        raw, tried = file.read_bytes(), [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
        match = from_bytes(raw, cp_isolation=tried, threshold=1e9, enable_fallback=False).best()
        self.raw = raw if match is None or match.encoding == "utf_8" else str(match).encode()
        if match is None or b"\0\0" in self.raw[:1000]:
            raise DataError(
                f"It is not text in {' or '.join(tried)}. Give it its format's extension (.xlsx, .sav, .dta, "
                ".sas7bdat, .xpt, .parquet), unpack it if it is compressed, or name its encoding, as in "
                "encoding='cp1251'."
            )
        self.separator = max("\t;,| ", key=self._regularity)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with the number of the line where it starts."""
        reader = csv.reader(self._lines(), delimiter=self.separator, skipinitialspace=True, strict=True)
        start = 1
        try:
            for row in reader:
                yield start, row
                start = reader.line_num + 1
        except csv.Error as error:
            raise DataError(f"Row {start} has a stray quotation mark ({error}). Remove or pair it.") from None

    def columns(self, top: int, kinds: list[str], decimal: str) -> pd.DataFrame | None:
        """Read the lines below `top` at once, or return `None` unless each of them is one full row.

        `kinds` guesses ``"int64"``, ``"float64"`` or ``"large_string"`` for each column. If a guess
        fails, or could lose a leading zero, the cells stay text.
        """
        if self.separator == " " or f'{self.separator} "'.encode() in self.raw[:100_000]:
            return None
        cautious = ["large_string" if kind == "int64" else kind for kind in kinds]
        attempts = [cautious if self._has_leading_zero() else kinds, cautious, ["large_string"] * len(kinds)]
        for attempt in dict.fromkeys(map(tuple, attempts)):
            types = {str(i): kind for i, kind in enumerate(attempt)}
            try:
                table = arrow.read_csv(
                    pa.BufferReader(self.raw),
                    arrow.ReadOptions(skip_rows=top, column_names=list(types), block_size=2**22),
                    arrow.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                    arrow.ConvertOptions(
                        column_types=types,
                        null_values=COMMON_MARKS,
                        strings_can_be_null=True,
                        decimal_point=decimal,
                    ),
                )
            except pa.ArrowInvalid:
                continue
            last = top + len(table)
            if b'"' in self.raw and last != self.raw.count(b"\n") + (not self.raw.endswith(b"\n")):
                return None
            return table.to_pandas(split_blocks=True).set_axis(range(top + 1, last + 1))
        return None

    def _lines(self) -> Iterator[str]:
        return (line.strip(" \n") + "\n" for line in io.TextIOWrapper(io.BytesIO(self.raw), "utf-8-sig"))

    def _regularity(self, separator: str) -> float:
        """Count the first lines that a separator splits into the same number of cells."""
        rows = csv.reader(islice(self._lines(), 200), delimiter=separator, skipinitialspace=True)
        try:
            widths = Counter(len(row) for row in rows if len(row) > 1)
        except csv.Error:
            return 0
        # Commas also stand in numbers, and spaces in any text, so these two must win clearly.
        return max(widths.values(), default=0.1) * {",": 0.9, " ": 0.3}.get(separator, 1)

    def _has_leading_zero(self) -> bool:
        """Tell whether any cell starts like 007 or 0x7. Blocks keep the work in the processor's cache."""
        content, block = np.frombuffer(self.raw, np.uint8), 2**17
        for start in range(0, len(content), block):
            part = content[start : start + block + 2]
            before, after = part[:-2], part[2:]
            opens = (before <= ord('"')) | (before == ord(self.separator))
            if (
                opens & (part[1:-1] == ord("0")) & (after >= ord("0")) & (after != ord(self.separator))
            ).any():
                return True
        return False
