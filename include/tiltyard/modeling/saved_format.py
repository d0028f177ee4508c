"""What a repo's small files say of its chats. An adapter may say otherwise than its base."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError, field_validator

from tiltyard.errors import InputError
from tiltyard.validation import explain

# A later one wins, as in transformers.
FORMAT_FILES = ("generation_config.json", "tokenizer_config.json", "chat_template.json", "chat_template.jinja")


class SavedFormat(BaseModel, frozen=True):
    chat_template: str | None = None
    bos_token: str | None = None
    eos_token: str | None = None
    eos_token_id: list[int] = []

    @classmethod
    def read(cls, files: Mapping[str, bytes]) -> Self:
        fields: dict[str, Any] = {}
        for name in filter(files.__contains__, FORMAT_FILES):
            try:
                text = files[name].decode("utf-8-sig")
                found = {"chat_template": text} if name.endswith(".jinja") else json.loads(text)
                fields |= cls.model_validate(found).model_dump(exclude_defaults=True)
            except (ValueError, RecursionError) as error:
                cause = explain(error) if isinstance(error, ValidationError) else error
                raise InputError(f"{name} cannot be read ({cause}). Save it again with save_pretrained.") from None
        return cls(**fields)

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        return cls.read({name: (folder / name).read_bytes() for name in FORMAT_FILES if (folder / name).exists()})

    @property
    def template_arguments(self) -> dict[str, str]:
        return self.model_dump(exclude={"eos_token_id"}, exclude_none=True)

    def differs_from(self, base: "SavedFormat") -> bool:
        return any(value and value != getattr(base, name) for name, value in self)

    @field_validator("chat_template", mode="before")
    @classmethod
    def _default_of_several(cls, given: Any) -> Any:
        if isinstance(given, list):
            given = {each.get("name"): each.get("template") for each in given if isinstance(each, dict)}
        return given.get("default") if isinstance(given, dict) else given or None

    @field_validator("bos_token", "eos_token", mode="before")
    @classmethod
    def _text_of_token(cls, given: Any) -> Any:
        return given.get("content") if isinstance(given, dict) else given

    @field_validator("eos_token_id", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [given] if isinstance(given, int) else given or []
