"""Tensors that a checkpoint lacks, told from names alone. In doubt nothing is reported: a false refusal is worse."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from tiltyard.admission.architectures import FAMILIES, Family
from tiltyard.admission.config import ModelConfig
from tiltyard.admission.tensors import is_buffer
from tiltyard.admission.weights import name_some

Blocks = dict[int, frozenset[str]]  # from a block's number to the names within it

MAX_ABSENT = 10_000  # blocks that share no names would otherwise take quadratic time

_IN_BLOCK = re.compile(r"((?:\w+\.){0,4}?(?:layers|layer|h|blocks))\.(\d{1,6})\.(.+)")
_MIXTURE = re.compile(r"experts?\.|_moe\.|mlp\.gate\.")
_IN_EXPERT = re.compile(r"(.+\.experts\.\d+)\.(\w+)\.weight")
_EXPERT_MLPS = (("w1", "w2", "w3"), ("gate_proj", "up_proj", "down_proj"))
_REMEDY = "Upload the whole checkpoint, or save the model again with save_pretrained."


def completeness_problems(config: ModelConfig, names: Iterable[str]) -> Iterator[str]:
    family = FAMILIES.get(config.model_type)
    stacks, outside = _split(config, names)
    absent = set(_absent_outside(config, family, outside)) if family else set()
    if len(stacks) == 1:  # of several stacks, the config's layer count describes at most one
        ((prefix, blocks),) = stacks.items()
        yield from _block_problems(config, prefix, blocks)
        lacking = _absent_in_family(family, blocks) if family else _absent_in_odd_block(blocks)
        absent |= {f"{prefix}.{number}.{name}" for number, name in islice(lacking, MAX_ABSENT)}
    elif family and not stacks:
        yield f"The weights hold none of the model's blocks. {_REMEDY}"
    if absent:
        yield absence(absent)


def absence(names: set[str]) -> str:
    return f"The weights lack {name_some(names)}. {_REMEDY}"


def _split(config: ModelConfig, names: Iterable[str]) -> tuple[dict[str, Blocks], list[str]]:
    # Quantizers add biases to the layers that they touch, and to no others.
    compared = ("weight",) if config.quantization_config else ("weight", "bias", "_proj")
    stacks: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    outside = []
    for name in names:
        if is_buffer(name) or ".lora_" in name or not name.endswith(compared):
            continue
        if not (match := _IN_BLOCK.fullmatch(name)):
            outside.append(name)
        elif int(match[2]) < (config.num_hidden_layers or 0):  # those past the count predict further tokens
            stacks[match[1]][int(match[2])].add(match[3])
    return {prefix: {n: frozenset(block) for n, block in stack.items()} for prefix, stack in stacks.items()}, outside


def _block_problems(config: ModelConfig, prefix: str, blocks: Blocks) -> Iterator[str]:
    expected = config.num_hidden_layers or 0
    if len(blocks) < expected:
        first = islice((f"{prefix}.{number}" for number in range(expected) if number not in blocks), 3)
        yield (
            f"config.json says {expected} layers, but the weights hold {len(blocks)}: there is no "
            f"{name_some(list(first))}. Correct the layer count, or upload the whole checkpoint."
        )


def _absent_outside(config: ModelConfig, family: Family, outside: list[str]) -> Iterator[str]:
    def has(module: str) -> bool:
        return any(f".{name}".endswith(f".{module}.weight") for name in outside)

    has_head = has(family.head) or has("lm_head")
    required = list(family.others)
    if not (config.tie_word_embeddings and has_head):  # of a tied pair, either may be the one that was saved
        required.append(family.embedding)
    if config.is_classifier:
        required.append("score")
    elif not (config.tie_word_embeddings or has_head):
        required.append(family.head)
    return (f"{module}.weight" for module in required if not has(module))


def _absent_in_family(family: Family, blocks: Blocks) -> Iterator[tuple[int, str]]:
    """Dense blocks are all alike, and so are blocks with experts."""
    mixtures = {number: block for number, block in blocks.items() if any(map(_MIXTURE.search, block))}
    dense = {number: block for number, block in blocks.items() if number not in mixtures}
    for siblings, modules in ((dense, family.block + family.dense_mlp), (mixtures, family.block)):
        expected = {f"{module}.weight" for module in modules}.union(*siblings.values())
        expected |= set(_whole_experts(expected))
        for number, block in siblings.items():
            yield from ((number, name) for name in expected - block)


def _whole_experts(names: set[str]) -> Iterator[str]:
    for match in filter(None, map(_IN_EXPERT.fullmatch, names)):
        for projections in _EXPERT_MLPS:
            if match[2] in projections:
                yield from (f"{match[1]}.{projection}.weight" for projection in projections)


def _absent_in_odd_block(blocks: Blocks) -> Iterator[tuple[int, str]]:
    """One block that has less than all the others, which agree. By design only the first or the last one does."""
    layouts = Counter(blocks.values()).most_common()
    if len(layouts) != 2 or layouts[1][1] != 1:
        return
    (usual, _), (odd, _) = layouts
    number = next(number for number, block in blocks.items() if block == odd)
    if odd < usual and min(blocks) < number < max(blocks):
        yield from ((number, name) for name in usual - odd)
