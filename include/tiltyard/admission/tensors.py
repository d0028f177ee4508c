"""Tensor names and shapes, read from the head of a weight file."""

import io
import math
import re
from typing import Annotated, Any, BinaryIO

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from tiltyard.admission.pickled import pickled_shapes
from tiltyard.admission.sources.repo import refuse_pointer
from tiltyard.errors import InputError

MAX_HEADER_BYTES = 32 * 2**20

Shape = Annotated[tuple[Annotated[int, Field(ge=0, lt=2**40)], ...], Field(max_length=8)]
Shapes = dict[str, Shape]

# Older checkpoints saved these beside the parameters.
_BUFFER = re.compile(r"\.((attn|attention)\.bias|masked_bias|causal_mask|inv_freq|position_ids|token_type_ids)$")
OUTPUT_HEADS = ("lm_head.weight", "embed_out.weight")
_TOKEN_EMBEDDINGS = ("embed_tokens.weight", "wte.weight", "word_embeddings.weight", "embed_in.weight")


class _HeaderEntry(BaseModel):
    shape: Shape
    data_offsets: tuple[int, int]


_JSON_OBJECT = TypeAdapter(dict[str, Any])
_HEADER = TypeAdapter(dict[str, _HeaderEntry])
_SHAPES = TypeAdapter(Shapes)


def read_shapes(stream: BinaryIO, name: str) -> Shapes:
    try:
        refuse_pointer(name, stream.read(64))
        stream.seek(0)
        if name.endswith(".safetensors"):
            return _safetensors_shapes(stream)
        return _SHAPES.validate_python(pickled_shapes(stream))
    except ValueError as error:
        reason = "it does not map names to tensors" if isinstance(error, ValidationError) else error
        raise InputError(f"{name} cannot be used: {reason}. Save the weights again with save_pretrained.") from error


def is_buffer(tensor: str) -> bool:
    return _BUFFER.search(tensor) is not None


def token_embedding(shapes: Shapes) -> str | None:
    return next((name for name, shape in shapes.items() if name.endswith(_TOKEN_EMBEDDINGS) and len(shape) == 2), None)


def count_parameters(shapes: Shapes, *, tied_head: bool) -> int:
    repeated = OUTPUT_HEADS if tied_head and token_embedding(shapes) else ()
    return sum(math.prod(shape) for name, shape in shapes.items() if not is_buffer(name) and name not in repeated)


def _safetensors_shapes(stream: BinaryIO) -> Shapes:
    header_bytes = int.from_bytes(stream.read(8), "little")
    if not 0 < header_bytes <= MAX_HEADER_BYTES:
        raise ValueError("it is not a safetensors file")
    header = _JSON_OBJECT.validate_json(stream.read(header_bytes))
    header.pop("__metadata__", None)
    entries = _HEADER.validate_python(header)
    expected = 8 + header_bytes + max((entry.data_offsets[1] for entry in entries.values()), default=0)
    if (size := stream.seek(0, io.SEEK_END)) != expected:
        raise ValueError(f"it has {size:,} bytes where its header describes {expected:,}")
    return {name: entry.shape for name, entry in entries.items()}
