"""The conf that Airflow's trigger form sends for a submission."""

from collections.abc import Mapping
from typing import Any

from tiltyard.submission.request import FLAT_KEYS
from tiltyard.submission.typed_text import with_line_breaks

# A task is not told which door its run came through, but only the form sends every field, the empty ones as null.
FORM_KEYS = FLAT_KEYS.keys() - {"chat_template_enabled"}


def as_meant(conf: Mapping[str, Any]) -> dict[str, Any]:
    r"""In a template that was typed into the form, `\n` is a line break. A program's JSON is taken as it is."""
    is_typed = conf.keys() >= FORM_KEYS
    return {
        key: with_line_breaks(value) if is_typed and key.endswith("_template") and isinstance(value, str) else value
        for key, value in conf.items()
    }
