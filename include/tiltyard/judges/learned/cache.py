"""The features of labels, kept between trainings so that the base model reads each reply once."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from tiltyard.judges.files import JudgeFiles
from tiltyard.judges.learned.features import Floats, Reading, Reply, vector
from tiltyard.judges.learned.head import RECIPE
from tiltyard.modeling.heap import lasting_objects
from tiltyard.submission.names import digest

log = logging.getLogger(__name__)


class _Entry(BaseModel):
    made_by: str
    readings: dict[str, Reading]  # by a hash of the texts


class FeatureCache:
    def __init__(self, base: JudgeFiles, entries: Iterable[str] = ()) -> None:
        self._base, self._made_by = base, f"{base.name}, recipe {RECIPE}"
        self._readings: dict[str, Reading] = {}
        for text in entries:
            with suppress(ValidationError):  # it is computed again
                if (entry := _Entry.model_validate_json(text)).made_by == self._made_by:
                    self._readings |= entry.readings

    def vectors(self, replies: Iterable[Reply]) -> dict[Reply, Floats]:
        keys = {reply: _key(reply) for reply in replies}
        missing = [reply for reply, key in keys.items() if key not in self._readings]
        log.info("%s has %d of %d replies to read", self._base.name, len(missing), len(keys))
        if missing:
            with lasting_objects():
                from tiltyard.judges.learned.reader import Reader  # torch takes seconds to import

                reader = Reader(self._base.folder)
            self._readings |= {keys[reply]: reading for reply, reading in reader.read_all(missing)}
        return {reply: vector(reply, self._readings[key]) for reply, key in keys.items()}

    def entries(self, replies: Mapping[str, Sequence[Reply]]) -> dict[str, str]:
        """For each label, given its replies."""
        return {label: self._entry(its) for label, its in replies.items()}

    def _entry(self, replies: Sequence[Reply]) -> str:
        readings = {key: self._readings[key] for key in map(_key, replies)}
        return _Entry(made_by=self._made_by, readings=readings).model_dump_json()


def _key(reply: Reply) -> str:
    return digest(*reply, length=32)
