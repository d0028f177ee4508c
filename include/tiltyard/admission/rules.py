"""What a repo must be for an engine to serve it. Each rule yields problems, each problem with its remedy."""

from collections.abc import Collection, Iterator

from tiltyard.admission.architectures import FAMILIES, architecture_problems
from tiltyard.admission.config import ModelConfig
from tiltyard.admission.quantized import Engine, engine_problems
from tiltyard.admission.sources.repo import Repo, read_json, refuse_pointer
from tiltyard.admission.tensors import Shapes, token_embedding
from tiltyard.submission.generation import UNSTATED_CONTEXT

# Any one of these is enough to build a tokenizer.
VOCABULARIES = (
    {"tokenizer.json"},
    {"tokenizer.model"},
    {"vocab.json", "merges.txt"},
    {"vocab.txt"},
    {"spm.model"},
    {"spiece.model"},
    {"sentencepiece.bpe.model"},
    {"tekken.json"},
)
# All that travels with the weights. A fixed list, so that no code or pickle can.
ENGINE_FILES = frozenset(
    {
        "config.json",
        "generation_config.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "chat_template.jinja",
        "chat_template.json",
    }
).union(*VOCABULARIES)

_NO_ARCHITECTURE = "config.json names no architecture. Set `architectures`, or save the model with save_pretrained."


def has_tokenizer(files: Collection[str]) -> bool:
    return any(vocabulary.issubset(files) for vocabulary in VOCABULARIES)


def tokenizer_problems(repo: Repo) -> Iterator[str]:
    if not has_tokenizer(repo.files):
        yield f"{repo.location} has no tokenizer. Save it beside the weights with tokenizer.save_pretrained."
    if "tokenizer_config.json" in repo.files:
        settings = read_json(repo, "tokenizer_config.json")
        if settings.get("auto_map") and "tokenizer.json" not in repo.files:
            yield "The tokenizer needs remote code, which is never run. Add a tokenizer.json."
    for name in sorted(files_to_load(repo.files) - {"config.json"}):
        with repo.open(name) as stream:
            refuse_pointer(name, stream.read(64))


def files_to_load(files: Collection[str]) -> set[str]:
    """All but the weights. Beside a tokenizer.json, no other vocabulary is read."""
    unread = set().union(*VOCABULARIES[1:]) if "tokenizer.json" in files else set()
    return set(ENGINE_FILES.intersection(files) - unread)


def has_chat_template(repo: Repo) -> bool:
    if repo.files & {"chat_template.jinja", "chat_template.json"}:
        return True
    return "tokenizer_config.json" in repo.files and bool(read_json(repo, "tokenizer_config.json").get("chat_template"))


def vocabulary_problems(config: ModelConfig, shapes: Shapes) -> Iterator[str]:
    embedding = token_embedding(shapes)
    if embedding and config.vocab_size not in (None, rows := shapes[embedding][0]):
        yield (
            f"config.json says {config.vocab_size} tokens, but the embedding has {rows} rows. "
            f"Set `vocab_size` to {rows}."
        )


def shape_problems(config: ModelConfig, shapes: Shapes) -> Iterator[str]:
    """Only of sizes that the config states, since each family has its own defaults."""
    if config.model_type not in FAMILIES:
        return

    def rows(*endings: str) -> tuple[str, int]:
        return next(((name, shape[0]) for name, shape in shapes.items() if name.endswith(endings) and shape), ("", 0))

    sizes = {"hidden_size": rows(".input_layernorm.weight", ".ln_1.weight", "ln_f.weight", "attn_layer_norm.weight")}
    if not config.quantization_config:  # packing changes the sides of a projection
        sizes["intermediate_size"] = rows(".mlp.up_proj.weight")
        (_, query_rows), (keys, key_rows) = rows(".q_proj.weight"), rows(".k_proj.weight")
        heads = config.num_attention_heads
        kv_heads = None if config.model_type == "opt" else config.num_key_value_heads  # OPT ignores the key
        if query_rows and key_rows and heads and kv_heads and query_rows * kv_heads != key_rows * heads:
            yield (
                f"config.json says {heads} attention heads and {kv_heads} key-value heads, but {keys[:120]!r} has "
                f"{key_rows} rows to the queries' {query_rows}. Use the config that was saved with these weights."
            )
    for key, (name, size) in sizes.items():
        if name and isinstance(stated := getattr(config, key), int) and stated != size:
            yield (
                f"config.json gives `{key}` as {stated}, but {name[:120]!r} has {size}. "
                "Use the config that was saved with these weights."
            )


def causal_problems(config: ModelConfig, context_tokens: int, engine: Engine) -> Iterator[str]:
    if config.quantization_config:
        yield from engine_problems(config.quantization_config, engine)
    if config.architecture is None:
        yield _NO_ARCHITECTURE
    elif config.is_causal:
        yield from architecture_problems(config, "causal")
    else:
        yield (
            f"{config.architecture} is not a text-only causal language model. "
            "Submit one that was saved as such, for example a LlamaForCausalLM."
        )
        return
    if not (config.num_hidden_layers and config.num_attention_heads and config.hidden_size):
        yield (
            "config.json does not give the attention shape. Only attention models are served: "
            "set `num_hidden_layers`, `num_attention_heads` and `hidden_size`."
        )
    if (limit := config.max_position_embeddings or UNSTATED_CONTEXT) < context_tokens:
        yield (
            f"The model's context holds {limit} tokens, and these settings need {context_tokens}. "
            "Lower max_input_tokens or max_output_tokens."
        )


def classifier_problems(config: ModelConfig) -> Iterator[str]:
    if config.quantization_config:
        yield "The reward model is already quantized (`quantization_config`). Give its unquantized source."
    if config.architecture is None:
        yield _NO_ARCHITECTURE
        return
    if not config.is_classifier:
        yield (
            f"{config.architecture} is not a sequence classifier, so it cannot score replies. "
            "Give a reward model such as a GPT2ForSequenceClassification."
        )
        return
    yield from architecture_problems(config, "classifier")
    if config.logits > 2:
        yield f"The reward model has {config.logits} logits. Give a classifier with one or two."
