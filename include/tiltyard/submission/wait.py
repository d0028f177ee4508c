"""What a record waits for. Its `waiting` is this in words."""

from typing import Literal

from pydantic import BaseModel

_AWAITED = {
    "room": "room in pool {}",
    "sharing": "the server of {} to start, in order to share it",
    "build": "another submission to store the same artifact",
    "turn": "a turn to measure",
    "server": "its server: {}",
}


class Wait(BaseModel, frozen=True):
    kind: Literal["room", "sharing", "build", "turn", "server"]
    subject: str = ""  # the pools, the submission whose server it is to share, or why its own server does not serve
    place: int | None = None  # in its line, from 1
    why_stuck: str | None = None  # why no sweep will free the room

    @property
    def awaited(self) -> str:
        """The part that stays the same during one wait."""
        return _AWAITED[self.kind].format(self.subject)

    def __str__(self) -> str:
        text = f"Waiting for {self.awaited}" + (f": number {self.place} in line" if self.place else "")
        if self.why_stuck:
            text += f". No sweep will free room, as {self.why_stuck}: someone must deactivate a model, or add capacity"
        return text
