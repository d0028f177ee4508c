"""A record's settings, in the words that `--set` takes."""

import json

from tiltyard.submission.record import PublicRecord
from tiltyard.submission.templates import PRESETS, Formatter


def request_facts(record: PublicRecord) -> dict[str, object]:
    if record.is_blend:
        return {"Type": f"{record.submission_type}; its members keep their own settings"}
    has_reward_format = record.reward_formatter != Formatter()
    return {
        "Sampling": " ".join(_pair(name, value) for name, value in record.generation_params),
        "System prompt": record.system_prompt,
        "Format": _format(record.formatter),
        "Template kwargs": " ".join(_pair(name, value) for name, value in record.chat_template_kwargs.items()),
        "Reward format": _format(record.reward_formatter) if has_reward_format else None,
        "Placement": ", ".join(filter(None, [record.gpu_pool, "a server of its own" if record.dedicated else None])),
    }


def _format(formatter: Formatter) -> str:
    """The nearest preset, and what differs from it."""
    differences = {
        name: [_pair(field, value) for field, value in formatter if value != getattr(preset, field)]
        for name, preset in PRESETS.items()
        if name != "default"
    }
    nearest = min(differences, key=lambda name: len(differences[name]))
    return "\n".join([nearest + ", with" * bool(differences[nearest]), *differences[nearest]])


def _pair(name: str, value: object) -> str:
    return f"{name}={json.dumps(value, ensure_ascii=False, separators=(',', ':'))}"
