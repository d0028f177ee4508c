"""The times in a vote file, in the forms that programs and spreadsheets write."""

import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property

from dateutil import parser
from pydantic import TypeAdapter, ValidationError

from tiltyard.errors import InputError
from tiltyard.validation import brief

EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)

_ISO_OR_SECONDS = TypeAdapter(datetime)
_SPREADSHEET_DAY = re.compile(r"\d{5}(\.\d+)?")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([./-])(\d\d?)\2\d\d")
_TWO_DAYS = (EARLIEST.replace(tzinfo=None), EARLIEST.replace(2004, 3, 3, tzinfo=None))
_ADVICE = "write it as 2025-01-31 18:00:00, or drop the column"


class Timestamps:
    def __init__(self, column: Callable[[], Iterable[object]]) -> None:
        """The whole column is read only if a date such as 01/02/2025 needs the others to settle its order."""
        self._column = column

    def read(self, value: object) -> datetime | None:
        if value is None or not (text := str(value).strip()):
            return None
        with suppress(ValueError, OverflowError, parser.UnknownTimezoneWarning):
            moment = self._parse(text[:100])
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
            if moment >= EARLIEST:
                return moment
        raise InputError(f"cannot read the timestamp {brief(value)}; {_ADVICE}")

    def _parse(self, text: str) -> datetime:
        if _SPREADSHEET_DAY.fullmatch(text):
            return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text) * 86_400))
        with suppress(ValidationError):
            # Eight digits are a date. As seconds, they would lie in the 1970s.
            if not (text.isdecimal() and len(text) == 8):
                return _ISO_OR_SECONDS.validate_python(text)
        day_first = False
        if (date := _YEAR_LAST.search(text)) and int(date[1]) != int(date[3]):
            if len(orders := {True} if date[2] == "." else self._day_first) != 1:
                raise InputError(f"cannot read the timestamp {brief(text)}: the day or month may come first; {_ADVICE}")
            [day_first] = orders
        with warnings.catch_warnings(action="error"):  # an unknown time zone would be dropped
            # What the text leaves out comes from the default, so two defaults show whether it is a whole date.
            one, other = (parser.parse(text, dayfirst=day_first, default=day) for day in _TWO_DAYS)
        if one != other:
            raise ValueError
        return one

    @cached_property
    def _day_first(self) -> set[bool]:
        dates = filter(None, (_YEAR_LAST.search(str(value)) for value in self._column()))
        return {int(date[1]) > 12 for date in dates if max(int(date[1]), int(date[3])) > 12}
