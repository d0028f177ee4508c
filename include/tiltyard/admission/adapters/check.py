"""Is this adapter servable on its base, and must it be merged? Decided from its config and tensor headers."""

import io
import re
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tiltyard.admission.adapters.base import Base
from tiltyard.admission.adapters.config import CONFIG_FILE, MERGE, AdapterConfig
from tiltyard.admission.adapters.layers import Match, match_layers
from tiltyard.admission.adapters.merging import ALWAYS_TIED, merged_files, merged_model, reasons_to_merge, unties
from tiltyard.admission.config import parse_config
from tiltyard.admission.inspection import Inspected, SizedModel
from tiltyard.admission.quantized import Engine
from tiltyard.admission.rules import ENGINE_FILES, has_tokenizer
from tiltyard.admission.sources.repo import MAX_JSON_BYTES, Repo, read_bytes, read_json
from tiltyard.admission.tensors import count_parameters, read_shapes
from tiltyard.admission.trial.runner import files_to_try, run_trial
from tiltyard.admission.weights import ENTRY_POINTS, name_some
from tiltyard.errors import InputError, TiltyardError
from tiltyard.modeling.chat_template import ChatTemplate
from tiltyard.modeling.saved_format import FORMAT_FILES, SavedFormat
from tiltyard.submission.names import is_hub_repo
from tiltyard.submission.source import AdapterFacts, MergedAdapter, Source
from tiltyard.validation import brief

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


@dataclass(frozen=True)
class Adaptation:
    """An adapter with a base that has passed its own checks."""

    repo: Repo
    config: AdapterConfig
    base_repo: Repo
    model: SizedModel
    engine: Engine
    uses_own_format: bool  # its chat template and end tokens
    cache: Path | None

    def check(self, found: Inspected) -> tuple[Inspected, AdapterFacts | None]:
        """What is served: the base as it was `found` and the adapter, or one merged model. Raises InputError."""
        repo, base = self.repo, Base(self.model.config, self.model.logical, self.model.left_out)
        if (weights := next((name for name in _WEIGHT_FILES if name in repo.files), None)) is None:
            raise InputError(f"{repo.location} has no {_WEIGHT_FILES[0]}. Save the adapter there with save_pretrained.")
        with repo.open(weights) as stream:
            shapes, size = read_shapes(stream, weights), stream.seek(0, io.SEEK_END)
        match = match_layers(self.config, shapes, base)
        reasons = [*_new_tokens(repo, self.base_repo), *reasons_to_merge(self.config, match, base, self.engine)]
        own, of_base = _saved_format(repo) if self.uses_own_format else SavedFormat(), _saved_format(self.base_repo)
        with_format = own.differs_from(of_base)
        carried = sorted(ENGINE_FILES - {"config.json"}) if reasons else FORMAT_FILES if with_format else ()
        other_files = [CONFIG_FILE, *(name for name in carried if name in repo.files)]
        source = Source(
            kind=repo.kind,
            location=repo.location,
            revision=repo.pin([weights, *other_files]),
            weight_files=[weights],
            other_files=other_files,
            weight_bytes=size,
        )
        warnings = [f"what it adapts in {name_some(match.left_out)} is not served"] if match.left_out else []
        has_own_template = with_format and bool(own.chat_template)
        found = replace(
            found, warnings=found.warnings + warnings, has_chat_template=found.has_chat_template or has_own_template
        )
        if reasons:
            merged = MergedAdapter(source=source, rank=match.rank, with_format=with_format)
            return self._merged(found, merged, match, base, "; ".join(reasons)), None
        if has_own_template:
            found = replace(found, template_problem=_template_problem(own, of_base))
        parameters = match.rank * sum(sum(match.shapes[matrix]) for matrix in match.layers)
        return found, AdapterFacts(source=source, rank=match.rank, num_parameters=parameters)

    def _merged(self, found: Inspected, adapter: MergedAdapter, match: Match, base: Base, why: str) -> Inspected:
        model, untied = self.model, unties(match, base)
        if quantization := model.config.quantization_config:
            raise InputError(
                f"The adapter must be merged into its base ({why}), and {quantization.method} has quantized that. "
                + _ASK_FOR_BASE
            )
        if untied and self.engine == "vllm" and ALWAYS_TIED.get(model.config.model_type) is False:
            raise InputError(
                f"The adapter trains the head apart from the embedding, and vLLM ties them in a "
                f"{model.config.architecture}. Train it with PEFT's ensure_weight_tying."
            )
        document, shapes = merged_model(model.document, match, base, untied=untied)

        def files() -> dict[str, bytes]:
            return merged_files(files_to_try(self.base_repo), files_to_try(self.repo), with_format=adapter.with_format)

        trial = run_trial(model.source, files, document, shapes, self.cache, adapter)
        if trial.problems:
            raise InputError(f"Merged with its base ({why}): {' '.join(trial.problems)}")
        config = parse_config(document)
        kept = {name: shape for name, shape in shapes.items() if name not in trial.spare_tensors}
        size = count_parameters(kept, tied_head=config.tie_word_embeddings)
        model = replace(model, config=config, document=document, num_parameters=size, stored=shapes, logical=shapes)
        warning = f"it is merged into a checkpoint of its own, which takes a server apart from its base's: {why}"
        return replace(
            found,
            model=replace(model, merged=adapter),
            warnings=[*found.warnings, warning],
            template_problem=trial.template_problem,
        )


def _new_tokens(repo: Repo, base: Repo) -> list[str]:
    """As a reason to merge, since a shared adapter is served with its base's tokenizer."""
    for name in sorted({"tokenizer.json", "added_tokens.json"} & repo.files, reverse=True):
        tokens, own = _token_ids(base, "tokenizer.json") or _token_ids(base, name), _token_ids(repo, name)
        if tokens and (changed := [token for token, number in own.items() if tokens.get(token) != number]):
            if not has_tokenizer(repo.files):
                raise InputError(f"The adapter has {name} and no tokenizer. Save it there with save_pretrained.")
            # The ids in the base's configs, such as its end token's, would mean other tokens.
            if name == "tokenizer.json" and len(own) - len(changed) < len(tokens) / 2:
                raise InputError(f"The adapter's {name} is another tokenizer than its base's. {MERGE}")
            return [f"its tokenizer adds or moves {name_some(changed, 3)}"]
    return []


def _saved_format(repo: Repo) -> SavedFormat:
    return SavedFormat.read(
        {name: read_bytes(repo, name, MAX_JSON_BYTES) for name in FORMAT_FILES if name in repo.files}
    )


def _template_problem(own: SavedFormat, base: SavedFormat) -> str | None:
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
