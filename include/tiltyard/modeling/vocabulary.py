"""A tokenizer, as prompts and replies need it."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from tiltyard.errors import TiltyardError
from tiltyard.submission.markers import Markers

# A first guess at how much text holds a number of tokens. Too little only costs another try.
CHARACTERS_PER_TOKEN = 6
# Tokens this near to where a text was cut may differ from those of the whole text.
UNSETTLED_TOKENS = 16
# 0x80 and 0xA1 as byte-level vocabularies spell them. One or the other continues any unfinished character.
_CONTINUATION_BYTES = ("\u0122", "\u00a1")
# Many repos add such a token without flagging it as special.
_CONTROL_TOKEN = re.compile(r"<[|\uff5c].+[|\uff5c]>")


@dataclass(frozen=True)
class Encoded:
    text: str
    ids: list[int]
    starts: list[int]  # where in the text each token begins


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.is_fast:
            raise TiltyardError(f"{type(tokenizer).__name__} gives no token offsets; add a tokenizer.json to the repo")
        # The backend alone is safe to share among threads, once nothing changes its settings.
        self._backend = tokenizer.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        self.end_id: int | None = tokenizer.eos_token_id
        self.size: int = self._backend.get_vocab_size()
        probe = self._backend.encode("a")
        self._start_id: int | None = probe.ids[0] if probe.special_tokens_mask[:1] == [1] else None
        byte_ids = [self._backend.token_to_id(f"<0x{byte:02X}>") for byte in range(256)]
        self._byte_ids = [] if None in byte_ids else byte_ids  # of a tokenizer that falls back on bytes
        self._byte_of = {token_id: byte for byte, token_id in enumerate(self._byte_ids)}
        self._anchor = self._backend.encode("a", add_special_tokens=False).ids
        self._anchor_length = len(self.decode(self._anchor))
        added = self._backend.get_added_tokens_decoder()
        self._special_ids = {token.content: token_id for token_id, token in added.items() if token.special}
        self._added = {token_id: token.content for token_id, token in added.items()}
        self.special_tokens, self.added_tokens = list(self._special_ids), list(self._added.values())
        control = [each.content for each in added.values() if each.special or _CONTROL_TOKEN.fullmatch(each.content)]
        self._control = Markers(tokens=(token for token in control if len(token.strip()) > 1))
        self._control_characters = {ord(token): " " for token in control if len(token) == 1 and not token.isspace()}
        # A normalizer can make such a token of other text, such as its capitals or its full-width form.
        self._normalized = {
            token_id
            for token_id, token in added.items()
            if self._backend.normalizer and token.normalized and _is_marker(token.content)
        } - {tokenizer.unk_token_id}
        self._special_text = re.compile("|".join(map(re.escape, sorted(self._special_ids, key=len, reverse=True))))

    def encode(self, text: str) -> Encoded:
        """A model that expects a start token gets exactly one, whether or not the text begins with it."""
        plain = self.encode_as_written(text)
        if self._start_id is None:
            return plain
        written = next((index for index, token in enumerate(plain.ids) if token != self._start_id), len(plain.ids))
        return Encoded(text, [self._start_id, *plain.ids[written:]], [0, *plain.starts[written:]])

    def encode_as_written(self, text: str) -> Encoded:
        """For a chat template's text, which has a start token if the model expects one."""
        encoding = self._backend.encode(text, add_special_tokens=False)
        return Encoded(text, encoding.ids, [start for start, _ in encoding.offsets])

    def added_tokens_in(self, text: str) -> list[str]:
        return [self._added[token] for token in self.encode_as_written(text).ids if token in self._added]

    def marker_tokens_in(self, text: str) -> list[str]:
        return list(filter(_is_marker, self.added_tokens_in(text)))

    def encode_apart(self, text: str, at: int) -> Encoded:
        """Encode so that no token spans a place in the text, unless the tokenizer would add a space there."""
        whole, left, right = self.encode(text), self.encode(text[:at]), self.encode_as_written(text[at:])
        apart = Encoded(text, left.ids + right.ids, left.starts + [at + start for start in right.starts])
        return apart if self.decode(apart.ids) == self.decode(whole.ids) else whole

    def head(self, text: str, tokens: int) -> Encoded:
        """The text's first tokens, without the cost of encoding all of it."""
        length = (tokens + UNSETTLED_TOKENS) * CHARACTERS_PER_TOKEN
        while len((encoded := self.encode(text[:length])).ids) <= tokens + UNSETTLED_TOKENS and length < len(text):
            length *= 2
        if len(encoded.ids) <= tokens:
            return encoded
        return Encoded(text[: encoded.starts[tokens]], encoded.ids[:tokens], encoded.starts[:tokens])

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode(ids, skip_special_tokens=False)

    def decode_continuation(self, ids: Sequence[int]) -> str:
        """SentencePiece drops the space that begins a text, so these tokens are decoded after another."""
        return self.decode([*self._anchor, *self._whole_characters(ids)])[self._anchor_length :]

    def ends_between_characters(self, ids: Sequence[int], text: str) -> bool:
        """Whether no later token can change the text that these were decoded to."""
        return ids[-1] not in self._byte_of and not text.endswith("\ufffd")

    def ends_inside_character(self, ids: Sequence[int]) -> bool:
        """Of byte-level tokens: whether a further byte would become part of the last character."""
        if not (text := self.decode(ids[-4:])).endswith("\ufffd"):
            return False
        further = (token for token in map(self._backend.token_to_id, _CONTINUATION_BYTES) if token is not None)
        return any(len(self.decode([*ids[-4:], token])) == len(text) for token in further)

    def _whole_characters(self, ids: Sequence[int]) -> Iterator[int]:
        """One unfinished character in a run of byte tokens would have the decoder destroy all of the run."""
        for is_bytes, run in groupby(ids, self._byte_of.__contains__):
            if is_bytes:
                text = bytes(self._byte_of[token] for token in run).decode(errors="ignore")
                yield from (self._byte_ids[byte] for byte in text.encode())
            else:
                yield from run

    def as_json(self) -> str:
        return self._backend.to_str()

    def split_at_markers(self, text: str) -> list[str | int]:
        """Its plain parts, and the ids of the marker tokens between them."""
        ids = {token: token_id for token_id, token in self._added.items() if _is_marker(token) and token in text}
        pattern = "|".join(map(re.escape, sorted(ids, key=len, reverse=True))) or "(?!)"
        return [ids.get(part, str(part)) for part in re.split(f"({pattern})", text) if part]

    def save(self, folder: Path) -> None:
        """In a form that any version of transformers loads as it is here."""
        self._backend.save(str(folder / "tokenizer.json"))
        end = None if self.end_id is None else self._backend.id_to_token(self.end_id)
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": end}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))

    def special_ids(self, words: Iterable[str]) -> set[int]:
        return {self._special_ids[word] for word in words if word in self._special_ids}

    def without_special_tokens(self, text: str) -> str:
        return self._special_text.sub("", text)

    def defuse(self, text: str) -> str:
        """So that none of it becomes one of the tokenizer's control tokens."""
        text = self._control.defuse(text.encode(errors="replace").decode().translate(self._control_characters))
        if not self._normalized:
            return text
        encoding = self._backend.encode(text, add_special_tokens=False)
        for token, (start, end) in reversed(list(zip(encoding.ids, encoding.offsets, strict=True))):
            if token in self._normalized:
                spelled = text[start:end].rstrip()
                text = f"{text[:start]}{spelled[:-1]} {text[start + len(spelled) - 1 :]}"
        return text


def _is_marker(token: str) -> bool:
    """Tokenizers also add ordinary words and runs of spaces."""
    return len(token.strip()) > 1 and not token.strip().isalnum()
