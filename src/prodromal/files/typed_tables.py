"""Read SPSS, Stata, SAS and Parquet files, whose columns have types, as text cells."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from prodromal.errors import InputError

#: The function of pyreadstat for each suffix.
_READSTAT_FUNCTIONS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
TYPED_SUFFIXES = (*_READSTAT_FUNCTIONS, ".parquet", ".pq")
_MISSING_LABEL = re.compile(
    r"missing.*|unknown|refused|do(n.?t| not) know|no (answer|data|response)|n/?a"
    r"|not (done|known|applicable|available|assessed|asked|collected|measured|administered|tested)",
    re.IGNORECASE,
)
_MISSING_CODE = re.compile(r"-\d+|9[4-9]|9{2,}\d|7{2,}|8{2,}")


class TypedTable:
    """Values that the file declares as missing are empty, and codes have their value labels."""

    separator = None

    def __init__(self, path: Path) -> None:
        self.path, self._function_name = path, _READSTAT_FUNCTIONS.get(path.suffix.lower())
        with _convert_errors(path):
            if self._function_name:
                _, self._metadata = self._call_readstat(metadataonly=True)
                self.headers = list(self._metadata.column_names)
                self.row_count = self._metadata.number_rows or 0  # a transport file states none
            else:
                from pyarrow.parquet import ParquetFile

                with ParquetFile(path) as file:
                    self.headers, self.row_count = file.schema_arrow.names, file.metadata.num_rows
        #: For the columns read so far that hold labels, the code of each label.
        self.codes: dict[str, dict[str, str]] = {}

    def read_cells(self, indices: list[int]) -> pd.DataFrame:
        """Return the columns at `indices`, indexed by the row numbers that SPSS and Stata show."""
        names = [self.headers[index] for index in indices]
        with _convert_errors(self.path):
            if self._function_name:
                frame, _ = self._call_readstat(usecols=names, dates_as_pandas_datetime=True)
                labels = self._read_value_labels()
                types = self._metadata.readstat_variable_types
                frame = frame.astype(
                    {
                        name: "float32"
                        for name in frame.select_dtypes(float)
                        if types[name] == "float"
                    }
                )
            else:
                from pyarrow.parquet import read_table

                table, labels = read_table(self.path, columns=names), {}
                frame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
            columns = {name: _format_values(frame[name]) for name in names}
        for name in labels.keys() & columns.keys():
            by_code = {_format_code(code): str(label) for code, label in labels[name].items()}
            columns[name], codes = apply_value_labels(columns[name], by_code)
            self.codes |= {name: codes} if codes else {}
        return pd.DataFrame(columns, frame.index).set_axis(pd.RangeIndex(1, len(frame) + 1))

    def _call_readstat(self, **options: Any) -> tuple[pd.DataFrame, Any]:
        import pyreadstat

        return getattr(pyreadstat, str(self._function_name))(self.path, **options)

    def _read_value_labels(self) -> dict[str, dict]:
        """Return each column's labels. SAS keeps them in a catalogue beside the data."""
        import pyreadstat

        catalogues = [self.path.with_suffix(".sas7bcat"), self.path.with_name("formats.sas7bcat")]
        if self._function_name == "read_sas7bdat":
            for catalogue in filter(Path.is_file, catalogues):
                formats = pyreadstat.read_sas7bcat(catalogue)[1].value_labels
                names = self._metadata.variable_to_label
                return {column: formats[name] for column, name in names.items() if name in formats}
        return self._metadata.variable_value_labels


@contextmanager
def _convert_errors(path: Path) -> Iterator[None]:
    from pyreadstat import PyreadstatError, ReadstatError

    try:
        yield
    except (PyreadstatError, ReadstatError, pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{path}: not a readable {path.suffix} file ({error}). Save it again, or as CSV."
        ) from error


def _format_values(values: pd.Series) -> pd.Series:
    """Format whole numbers, such as IDs and codes, without decimals or an exponent."""
    if values.dtype.kind == "f":
        is_whole = ((values % 1 == 0) & (values.abs() < 2**53) | values.isna()).all()
        numbers = pa.array(values).cast(pa.int64()) if is_whole else pa.array(values)
        values = pd.Series(numbers.cast(pa.large_string()), values.index, dtype="str")
    return values.astype("str").fillna("")


def _format_code(code: object) -> str:
    return str(code).removesuffix(".0") if isinstance(code, float) else str(code)


def _find_outlying_codes(cells: pd.Series, labels: Mapping[str, str]) -> list[str]:
    """Return the labelled codes, such as 996 for 'Cognitive problem', outside the measurements."""
    values = pd.to_numeric(pd.Series(cells[~cells.isin(list(labels))].unique()), errors="coerce")
    return [
        code
        for code, label in labels.items()
        if _MISSING_CODE.fullmatch(code) and not re.search(r"\d", label)  # '95 or older' is a value
        if int(code) > values.max() or int(code) < 0 <= values.min()
    ]


def apply_value_labels(
    cells: pd.Series, labels: Mapping[str, str]
) -> tuple[pd.Series, dict[str, str]]:
    """Return `cells` with labels in place of codes, and the code of each label.

    A column that has a value without a label is a measurement, and keeps its numbers. In either
    case a label such as 'not done' means missing.
    """
    missing_codes = [code for code, label in labels.items() if _MISSING_LABEL.fullmatch(label)]
    cells = cells.mask(cells.isin(missing_codes), "")
    labels = {code: label.strip() for code, label in labels.items() if code not in missing_codes}
    if not cells.isin(["", *labels]).all():
        return cells.mask(cells.isin(_find_outlying_codes(cells, labels)), ""), {}
    return cells.replace(labels), {label: code for code, label in labels.items()}
