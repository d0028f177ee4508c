"""The model-written chats that calibration and the fidelity check read. The two sets share nothing."""

import json
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from tiltyard.submission.names import digest

MAX_TOKENS = 256


@dataclass(frozen=True)
class ChatText:
    name: str

    @property
    def chats(self) -> list[str]:
        content = files(__package__).joinpath("texts", f"{self.name}.jsonl").read_text(encoding="utf-8")
        return [json.loads(line)["text"] for line in content.splitlines()]

    @property
    def version(self) -> str:
        return digest(*self.chats, length=12)

    def rows(self, tokenizer: Any, context_length: int | None) -> list[list[int]]:
        """Token ids, with every chat cut to one length so that nothing is padded."""
        rows = tokenizer(self.chats)["input_ids"]
        length = min(MAX_TOKENS, context_length or MAX_TOKENS, *map(len, rows))
        return [row[:length] for row in rows]


CALIBRATION, FIDELITY = ChatText("calibration"), ChatText("fidelity")
