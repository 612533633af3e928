"""Formulas to frozen design matrices: codings and knots are fixed by the data first seen."""

import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError

from bayesgmm.data.formula import FUNCTIONS, check_expression, columns_of, degree_in, rewrite
from bayesgmm.data.memory import require_memory
from bayesgmm.errors import DataError, ModelError

MAX_COLUMNS = 200
MAX_LEVELS = 100
_TRIED_FIRST = 100_000  # rows, above which a sample of them shows the size of the matrix first
_COPIES = 3  # of a design, while it is built and turned to the working basis
INTERCEPT = "Intercept"
# A column is dependent when less than this share of it is left by the columns before it. Powers of
# calendar years pass; past this point float64 would leave the fit fewer than five digits.
_RANK_TOLERANCE = 1e-11


class Design:
    """The design matrix of some terms.

    Attributes
    ----------
    names : list of str
        Column labels, such as ``age^2`` or ``sex[male]``.
    variables : list of str
        The data columns used.
    levels : dict
        The levels of each variable that is used as a factor.
    to_working, from_working : ndarray
        ``matrix @ to_working`` has orthogonal columns with a root mean square of one. Column j of
        ``from_working``, its inverse, is the user's column j in that working basis.
    """

    def __init__(self, terms: str, frame: pd.DataFrame) -> None:
        self.terms = terms
        self.variables = columns_of(terms, frame.columns)
        self._aliases = {name: f"_v{i}_" for i, name in enumerate(self.variables)}
        formula = self._parse(terms)
        as_factor = set(re.findall(r"\bC\((_v\d+_)\s*[,)]", str(formula)))
        self.levels = {
            name: _levels(frame[name])
            for name, alias in self._aliases.items()
            if alias in as_factor or not pd.api.types.is_numeric_dtype(frame[name])
        }
        if len(frame) > _TRIED_FIRST:
            with suppress(
                DataError
            ):  # a sample may lack a level that the terms name; all the rows then decide
                some = self._evaluate(
                    formula, frame.sample(_TRIED_FIRST // 10, random_state=0), ensure_full_rank=True
                )
                self._require_size(len(frame), some.shape[1])
        built = self._evaluate(formula, frame, ensure_full_rank=True)
        self._require_size(*built.shape)
        self._spec = built.model_spec
        self.names = [self._label(name) for name in self._spec.column_names]
        self._term_of = [term for term, columns in self._spec.term_indices.items() for _ in columns]
        self.from_working = self._triangle(self._finite(built, frame))
        self.to_working = np.linalg.inv(self.from_working)

    def _require_size(self, rows: int, columns: int) -> None:
        if not 0 < columns <= MAX_COLUMNS:
            raise ModelError(f"'{self.terms}' makes {columns} columns; it must make 1 to {MAX_COLUMNS}.")
        what = f"The {columns} columns of '{self.terms}' on {rows:,} rows"
        require_memory(_COPIES * 8 * rows * columns, what, "Use fewer terms, or a sample of the people.")

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        """The user's own columns, one row for each row of the frame."""
        if not self.variables:
            return np.ones((len(frame), 1))
        return self._finite(self._evaluate(self._spec, frame), frame)

    def working(self, frame: pd.DataFrame) -> np.ndarray:
        """The columns in the working basis. Equal rows stay exactly equal, which BLAS does not promise."""
        return np.einsum("np,pq->nq", self.matrix(frame), self.to_working)

    def columns_from(self, terms: str) -> np.ndarray:
        """Which columns belong to these terms, a part of the design's own."""
        wanted = {_factors(term) for term in self._parse(terms)}
        return np.array([_factors(term) in wanted for term in self._term_of])

    def only(self, variable: str) -> np.ndarray:
        """Which columns use no other variable."""
        allowed = {self._aliases.get(variable)}
        return np.array([set(re.findall(r"_v\d+_", str(term))) <= allowed for term in self._term_of])

    def uses(self, variable: str) -> np.ndarray:
        """Which columns use a variable."""
        return np.array([self._aliases[variable] in str(term) for term in self._term_of])

    def degrees(self, variable: str) -> np.ndarray:
        """Each column's polynomial degree in a variable; infinite for splines and the like."""
        alias = self._aliases.get(variable, "")
        return np.array([sum(degree_in(expr, alias) for expr in _factors(term)) for term in self._term_of])

    def _parse(self, terms: str) -> Any:
        try:
            formula: Any = Formula(rewrite(terms, self._aliases), _ordering="none")
            for expression in {factor.expr for term in formula for factor in term.factors}:
                check_expression(expression, terms)
        except (FormulaicError, SyntaxError, AttributeError) as error:
            reason = self._label(str(error).splitlines()[0])
            raise ModelError(
                f"Cannot read the formula '{terms}': {reason} Check its signs and brackets."
            ) from None
        return Formula(sorted(formula, key=lambda term: term.degree), _ordering="none")

    def _evaluate(self, source: Any, frame: pd.DataFrame, **options: bool) -> Any:
        data = pd.DataFrame(
            {alias: self._column(frame[name]) for name, alias in self._aliases.items()},
            index=range(len(frame)),
        )
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.filterwarnings("error", module="formulaic", message=".*categories outside")
                return source.get_model_matrix(
                    data, context=FUNCTIONS, na_action="ignore", output="numpy", **options
                )
        except (FormulaicError, ValueError, TypeError, Warning) as error:
            raise DataError(
                f"Cannot compute '{self.terms}' on these data: {self._label(str(error))}"
            ) from None

    def _column(self, values: pd.Series) -> Any:
        if values.hasnans:
            raise DataError(
                f"Column {values.name!r} has missing values, and this step needs it complete. Fill it in, or "
                "use the complete cases: build the model with missing='drop'."
            )
        levels = self.levels.get(values.name)
        if levels is None:
            if not pd.api.types.is_numeric_dtype(values):
                raise DataError(
                    f"Column {values.name!r} must hold numbers, not {values.iloc[0]!r}. Convert it."
                )
            return values.to_numpy(float)
        codes = pd.Index(levels).get_indexer(values)
        if (codes < 0).any():
            raise DataError(
                f"Column {values.name!r} has the level {values[codes < 0].tolist()[0]!r}, which the model "
                f"never saw. Use one of {levels}."
            )
        numeric = all(isinstance(level, float | int) for level in levels)
        return values.to_numpy(float) if numeric else pd.Categorical.from_codes(codes, levels)

    def _label(self, text: str) -> str:
        text = re.sub(r"\bI\(([^()]*)\)", r"\1", text.replace(" ** ", "^"))
        text = re.sub(r"\bC\((_v\d+_)(?:,.*?)?\)\[", r"\1[", text)
        text = re.sub(r"\[(-?\d+)\.0\]", r"[\1]", text.replace("[T.", "["))
        return re.sub(r"_v(\d+)_", lambda match: self.variables[int(match[1])], text)

    def _finite(self, built: Any, frame: pd.DataFrame) -> np.ndarray:
        matrix = np.asarray(built, dtype=float)
        if not np.isfinite(matrix).all():
            row, column = np.argwhere(~np.isfinite(matrix))[0]
            raise DataError(
                f"The term {self.names[column]!r} is {matrix[row, column]} where "
                f"{frame[self.variables].iloc[row].to_dict()}. Shift the variable or change the term."
            )
        return matrix

    def _triangle(self, matrix: np.ndarray) -> np.ndarray:
        rows, columns = matrix.shape
        triangle = np.zeros((columns, columns))
        triangle[: min(rows, columns)] = np.linalg.qr(matrix, mode="r") / np.sqrt(rows)
        dependent = np.abs(np.diag(triangle)) <= _RANK_TOLERANCE * np.linalg.norm(triangle, axis=0)
        if dependent.any():
            raise ModelError(
                f"In '{self.terms}', the term {self.names[dependent.argmax()]!r} is constant or repeats what the "
                "terms before it say, so it cannot be estimated. Remove it or lower the degree; for a high "
                "power of a large number, such as a calendar year, subtract a typical value first."
            )
        return triangle * np.sign(np.diag(triangle))[:, None]


def _factors(term: Any) -> frozenset[str]:
    return frozenset(factor.expr for factor in term.factors)


def _levels(values: pd.Series) -> list[Any]:
    levels = pd.Categorical(values).remove_unused_categories().categories.tolist()
    numbers = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce")
    if (
        isinstance(levels[0], str)
        and numbers.notna().sum() > 8
        and not isinstance(values.dtype, pd.CategoricalDtype)
    ):
        odd = [level for level, number in zip(levels, numbers, strict=True) if pd.isna(number)] or levels
        raise DataError(
            f"Column {values.name!r} holds numbers as text, such as {odd[0]!r}. Convert it with "
            "pandas.to_numeric, or with .astype('category') if the values are labels."
        )
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise DataError(
            f"Column {values.name!r} is a factor with {len(levels)} level(s), such as {levels[0]!r}; a factor "
            f"needs 2 to {MAX_LEVELS}. Remove it from the formula or merge its levels."
        )
    return levels
