"""Is this adapter servable on its base? Decided from its config and tensor headers."""

import io
import re
from importlib.util import find_spec
from typing import Any

from tiltyard.admission.adapters.config import CONFIG_FILE, MERGE, AdapterConfig
from tiltyard.admission.adapters.layers import match_layers
from tiltyard.admission.sources.repo import MAX_JSON_BYTES, Repo, read_bytes, read_json
from tiltyard.admission.tensors import Shapes, read_shapes
from tiltyard.admission.weights import ENTRY_POINTS, name_some
from tiltyard.errors import InputError, TiltyardError
from tiltyard.modeling.chat_template import ChatTemplate
from tiltyard.modeling.saved_format import FORMAT_FILES, SavedFormat
from tiltyard.submission.names import is_hub_repo
from tiltyard.submission.source import AdapterFacts, Source
from tiltyard.validation import brief

MAX_RANK = 512  # vLLM's

_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_ASK_FOR_BASE = "Set base_repo to the unquantized model that it was trained on."


def is_adapter(repo: Repo) -> bool:
    return CONFIG_FILE in repo.files and repo.files.isdisjoint(ENTRY_POINTS)


def read_adapter_config(repo: Repo) -> AdapterConfig:
    return AdapterConfig.read(read_json(repo, CONFIG_FILE))


def locate_base(config: AdapterConfig, base_repo: str | None, base_revision: str | None) -> tuple[str, str | None]:
    """The revision that an adapter names is one of the repo that it names, and is not used for another."""
    named = config.base_model_name_or_path
    if base_repo and base_repo != named:
        return base_repo, base_revision
    if not named:
        raise InputError(f"{CONFIG_FILE} names no base model. {_ASK_FOR_BASE}")
    if re.search(r"bnb-[48]bit$", named, re.IGNORECASE):
        raise InputError(f"The adapter names the base {brief(named)}, which bitsandbytes quantized. {_ASK_FOR_BASE}")
    if not (named.isprintable() and len(named) < 1000 and (is_hub_repo(named) or named.startswith(("/", "s3://")))):
        raise InputError(f"The adapter names the base {brief(named)}, a place where it was trained. {_ASK_FOR_BASE}")
    return named, base_revision or (None if base_repo else config.revision)


def check_adapter(
    repo: Repo, config: AdapterConfig, base: Shapes, *, transposed: bool, with_format: bool = False
) -> AdapterFacts:
    """Raises InputError with all that is wrong with its tensors. `with_format` keeps its template and end tokens."""
    if (weights := next((name for name in _WEIGHT_FILES if name in repo.files), None)) is None:
        raise InputError(f"{repo.location} has no {_WEIGHT_FILES[0]}. Save the adapter there with save_pretrained.")
    with repo.open(weights) as stream:
        shapes, size = read_shapes(stream, weights), stream.seek(0, io.SEEK_END)
    match = match_layers(config, shapes, base, transposed=transposed)
    if match.problems:
        raise InputError(" ".join(match.problems))
    if match.rank > MAX_RANK:
        raise InputError(f"The adapter's rank is {match.rank}, and the most that is served is {MAX_RANK}. {MERGE}")
    other_files = [CONFIG_FILE, *(name for name in FORMAT_FILES if with_format and name in repo.files)]
    source = Source(
        kind=repo.kind,
        location=repo.location,
        revision=repo.pin([weights, *other_files]),
        weight_files=[weights],
        other_files=other_files,
        weight_bytes=size,
    )
    parameters = match.rank * sum(layer.sides for layer in match.layers.values())
    return AdapterFacts(source=source, rank=match.rank, num_parameters=parameters)


def require_same_vocabulary(repo: Repo, base: Repo) -> None:
    """An adapter is served with its base's tokenizer."""
    for name in sorted({"tokenizer.json", "added_tokens.json"} & repo.files):
        if tokens := _token_ids(base, "tokenizer.json") or _token_ids(base, name):
            changed = [token for token, number in _token_ids(repo, name).items() if tokens.get(token) != number]
            if changed:
                raise InputError(f"The adapter's {name} adds or moves {name_some(changed, 3)}. {MERGE}")


def saved_format(repo: Repo) -> SavedFormat:
    return SavedFormat.read(
        {name: read_bytes(repo, name, MAX_JSON_BYTES) for name in FORMAT_FILES if name in repo.files}
    )


def template_problem(own: SavedFormat, base: SavedFormat) -> str | None:
    """Without transformers it finds none, and the server's own trial decides."""
    try:
        if find_spec("transformers"):
            ChatTemplate(base.template_arguments | own.template_arguments, "the adapter").probe("uau")
    except TiltyardError as error:
        return str(error)
    return None


def _token_ids(repo: Repo, name: str) -> dict[str, Any]:
    if name not in repo.files:
        return {}
    document = read_json(repo, name)
    if name == "added_tokens.json":
        return document
    try:
        pieces = document["model"]["vocab"]
        ids = pieces if isinstance(pieces, dict) else {piece: number for number, (piece, _) in enumerate(pieces)}
        return ids | {token["content"]: token["id"] for token in document.get("added_tokens", [])}
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{name} of {repo.location} is not a tokenizer. Save it again.") from None
