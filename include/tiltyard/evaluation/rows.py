"""The rows of a CSV, JSON or Parquet file, by column name, however a spreadsheet saved them."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import islice, product
from pathlib import Path
from typing import Any

from tiltyard.errors import InputError
from tiltyard.text_files import JSON_START, decode_text, json_objects, read_bytes, row_unit, without_title
from tiltyard.validation import brief, keyword

Row = dict[str, Any]

MAX_BYTES = 256 * 2**20
MAX_ROWS = 2_000_000
HEADER_LINES = 50  # how far down the header may be
DELIMITERS = ",;\t|"


class RowFile:
    """Gives each row that is not empty, with its number.

    In a CSV file, the header is the first line that has one of `headers`. An empty cell is no value, except in the
    columns of `texts`.
    """

    def __init__(
        self,
        path: Path,
        headers: Sequence[Sequence[str]],
        optional: Collection[str] = (),
        *,
        texts: Collection[str] = (),
        max_bytes: int = MAX_BYTES,
    ) -> None:
        self._path, self._headers, self._texts = path, headers, texts
        self._columns = {*optional, *(name for header in headers for name in header)}
        self._choices = " or ".join(",".join(header) for header in headers)
        data = read_bytes(path, max_bytes)
        if data.startswith(b"PAR1"):
            self._data, self._rows, self._unit = data, self._parquet_rows, "row"
            return
        self._text = decode_text(data, path)
        if not JSON_START.match(self._text) and (header := self._find_header()):
            self._header, self._rows, self._unit = header, self._csv_rows, "line"
        elif (text := without_title(self._text)) is not None or not self._text.strip():
            self._text = text or ""
            self._rows, self._unit = self._json_rows, row_unit(self._text)
        else:
            raise InputError(
                f"{path}: line 1 is not JSON, and the first {HEADER_LINES} lines have no header with {self._choices}"
            )

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        rows = self._rows()
        yield from islice(rows, MAX_ROWS)
        if next(rows, None):
            raise InputError(f"{self._path} has more than the limit of {MAX_ROWS:,} rows")

    def refusal(self, number: int, cause: object) -> InputError:
        return InputError(f"{self._path}, {self._unit} {number}: {cause}")

    def _json_rows(self) -> Iterator[tuple[int, Row]]:
        for number, row in json_objects(self._text, self._path):
            try:
                if any(value not in (None, "") for value in row.values()):
                    yield number, plain_keys(row, self._columns)
            except InputError as error:
                raise self.refusal(number, error) from None

    def _parquet_rows(self) -> Iterator[tuple[int, Row]]:
        import pyarrow.parquet  # slow

        try:
            file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(self._data))
            wanted = [name for name in file.schema_arrow.names if plain_word(name) in self._columns]
            if not wanted:
                raise InputError(f"{self._path} has no columns called {self._choices}")
            rows = (row for batch in file.iter_batches(1024, columns=wanted) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                if any(value not in (None, "") for value in row.values()):
                    yield number, plain_keys(row, self._columns)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise InputError(f"{self._path} cannot be read as Parquet: {str(error)[:200]}") from None

    def _csv_rows(self) -> Iterator[tuple[int, Row]]:
        header_line, delimiter, header = self._header
        lines = islice(io.StringIO(self._text), header_line, None)
        places = [(name, place) for place, name in enumerate(header) if name in self._columns]
        if repeated := [name for name, _ in places if header.count(name) > 1]:
            raise self.refusal(header_line, f"there are two columns called {repeated[0]}")
        csv.field_size_limit(MAX_BYTES)  # an extra column may hold a whole conversation
        # Unless it is strict, the reader lets an unclosed quote swallow the rest of the file.
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        width, line = len(header), header_line + 1
        try:
            for cells in reader:
                if len(cells) != width:
                    if "".join(cells[width:]).strip():
                        raise self.refusal(line, f"more cells than the header has; quote a value with {delimiter!r}")
                    cells += [""] * (width - len(cells))
                if "".join(cells).strip():
                    yield line, {name: cells[place] for name, place in places if cells[place] or name in self._texts}
                line = header_line + reader.line_num + 1
        except csv.Error as error:
            raise self.refusal(line, f"a quote is unclosed or misplaced ({error})") from None

    def _find_header(self) -> tuple[int, str, list[str]] | None:
        for number, line in enumerate(islice(io.StringIO(self._text), HEADER_LINES), 1):
            for delimiter, wanted in product(DELIMITERS, self._headers):
                cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
                header = [plain_word(cell) for cell in cells]
                if set(wanted) <= set(header):
                    return number, delimiter, header
        return None


def plain_keys(given: Row, known: Collection[str] = ()) -> Row:
    """With `plain_word` for keys, and without nulls. Two spellings of a known key are refused."""
    row = {plain_word(key): value for key, value in given.items() if value is not None}
    if len(row) < len(given):
        keys = [plain_word(key) for key, value in given.items() if value is not None]
        if repeated := [key for key in known if keys.count(key) > 1]:
            raise InputError(f"there are two keys called {brief(repeated[0])}")
    return row


@lru_cache(maxsize=1024)
def plain_word(text: str) -> str:
    """A column name or label without its case and spacing: ` Model A` is `model_a`."""
    return "_".join(keyword(text).replace("-", " ").split())
