"""What is sent to vLLM, and what is read from its answers."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel, Field, ValidationError

from tiltyard.errors import TiltyardError
from tiltyard.server.engine import Candidate, FinishReason, Listener, Sampling
from tiltyard.server.engines.vllm.launch import MODEL_NAME
from tiltyard.server.stops import Stops
from tiltyard.validation import explain


class _Logprobs(BaseModel, allow_inf_nan=False):
    token_logprobs: list[float] = Field(min_length=1)


class _Choice(BaseModel):
    token_ids: list[int] = Field(min_length=1)
    logprobs: _Logprobs
    finish_reason: FinishReason


class _Answer(BaseModel):
    choices: list[_Choice]


class _Error(BaseModel):
    message: str


class _Refusal(BaseModel):
    error: _Error


def request_body(prompt_ids: Sequence[int], sampling: Sampling, stops: Stops, vocabulary_size: int) -> dict[str, Any]:
    return asdict(sampling) | {
        "model": MODEL_NAME,
        "prompt": list(prompt_ids),
        "stop": list(sampling.stop),
        # vLLM refuses an id that the model has no row for, which could not be generated anyway.
        "stop_token_ids": sorted(token for token in stops.token_ids if 0 <= token < vocabulary_size),
        "min_tokens": 0,
        # Stop words are looked for in vLLM's text, and may hold a special token among other characters.
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
        "logprobs": 0,  # of the chosen token alone
        "return_token_ids": True,
    }


def read_candidates(answer: bytes, sampling: Sampling, stops: Stops) -> list[Candidate]:
    """The text is decoded here from the ids, so that it follows the same rules under every engine."""
    try:
        choices = _Answer.model_validate_json(answer).choices
    except ValidationError as error:
        raise TiltyardError(f"vLLM's answer cannot be used: {explain(error)}") from None
    if len(choices) != sampling.n:
        raise TiltyardError(f"vLLM gave {len(choices)} candidates in place of {sampling.n}")
    return [
        Candidate(stops.reply(c.token_ids), c.token_ids, fmean(c.logprobs.token_logprobs), c.finish_reason)
        for c in choices
    ]


class Stream:
    """Gathers vLLM's server-sent events into the answer that it would have given whole."""

    def __init__(self, stops: Stops, listener: Listener) -> None:
        self._stops, self._listener = stops, listener
        self._unread = b""
        self._choices: dict[int, dict[str, Any]] = {}

    def feed(self, data: bytes) -> None:
        # Split as bytes: vLLM's JSON may hold characters that count as line ends in a text.
        *lines, self._unread = (self._unread + data).split(b"\n")
        for event in (line.removeprefix(b"data:") for line in lines if line.startswith(b"data:")):
            if event.strip() != b"[DONE]":
                try:
                    for piece in json.loads(event)["choices"]:
                        self._add(piece)
                except (ValueError, LookupError, TypeError):
                    raise TiltyardError(f"vLLM's stream broke off: {read_refusal(event)}") from None

    def whole(self) -> bytes:
        return json.dumps({"choices": [choice for _, choice in sorted(self._choices.items())]}).encode()

    def _add(self, piece: dict[str, Any]) -> None:
        choice = self._choices.setdefault(piece["index"], {"token_ids": [], "logprobs": {"token_logprobs": []}})
        choice["finish_reason"] = piece.get("finish_reason")
        if ids := piece.get("token_ids"):
            choice["token_ids"] += ids
            choice["logprobs"]["token_logprobs"] += piece["logprobs"]["token_logprobs"]
            self._listener(piece["index"], self._stops.settled(choice["token_ids"]))


def read_context_length(models: bytes) -> int:
    return json.loads(models)["data"][0]["max_model_len"]


def read_cache_tokens(metrics: str) -> int:
    for family in text_string_to_metric_families(metrics):
        if family.name.startswith("vllm:cache_config"):
            return int(family.samples[0].labels["num_gpu_blocks"]) * int(family.samples[0].labels["block_size"])
    raise TiltyardError("vLLM's metrics do not give the size of its cache")


def read_refusal(answer: bytes) -> str:
    try:
        return _Refusal.model_validate_json(answer).error.message
    except ValidationError:
        return answer[:300].decode(errors="replace")
