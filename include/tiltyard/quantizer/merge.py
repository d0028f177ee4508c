"""A base with an adapter merged into it. Each tensor is merged as it is read, so nothing more is held or written."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from tiltyard.admission.adapters.config import CONFIG_FILE
from tiltyard.admission.adapters.layers import Match
from tiltyard.admission.adapters.merging import merged_files, merged_model
from tiltyard.quantizer.adapter import checked_match
from tiltyard.quantizer.source_files import SourceFiles, source_files
from tiltyard.submission.source import MergedAdapter

log = logging.getLogger(__name__)


@contextmanager
def merging(files: SourceFiles, adapter: MergedAdapter | None, scratch: Path) -> Iterator[SourceFiles]:
    if adapter is None:
        yield files
        return
    log.info("Merging the adapter %s at %s", adapter.source.location, adapter.source.revision[:12])
    scratch.mkdir()
    with source_files(adapter.source, scratch, CONFIG_FILE) as own:
        base = files.as_base()
        match = checked_match(own, base)
        stored = {name: base.stored_name(name) for name in match.shapes}
        merged = replace(
            files,
            file_of={name: files.file_of[twin] for name, twin in stored.items()},
            stored_as={name: files.stored_as[twin] for name, twin in stored.items()},
            settings=partial(merged_files, files.settings(), own.settings(), with_format=adapter.with_format),
            edit=partial(_merged, own, match),
        )
        # A tied head is written only if it has come apart from the embedding.
        untied = not match.changed.isdisjoint(base.twins) and not torch.equal(*map(merged.read, base.ends))
        config, shapes = merged_model(files.config, match, base, untied=untied)
        yield replace(merged, config=config, shapes=shapes, file_of={name: merged.file_of[name] for name in shapes})


def _merged(adapter: SourceFiles, match: Match, name: str, tensor: torch.Tensor) -> torch.Tensor:
    """In 32 bits if the adapter changes it. The work is done in place, as an embedding takes gigabytes."""

    def read(own_name: str) -> torch.Tensor:
        return adapter.read(own_name).float()

    if name not in match.changed:
        return tensor
    tensor = read(match.copies[name]) if name in match.copies else tensor.float()
    if name in match.rows:
        rows, tokens = match.rows[name]
        tensor[tokens] = read(rows)
    if layer := match.layers.get(name):
        up, down = read(layer.tensor_b), read(layer.tensor_a)
        left, right = (down.T, up.T) if layer.transposed else (up, down)
        tensor.addmm_(left.contiguous(), right.contiguous(), alpha=layer.scale)
        if layer.magnitude:  # DoRA gives the weights of each output a length of their own
            inputs = 0 if layer.transposed else 1
            tensor.mul_(read(layer.magnitude).unsqueeze(inputs) / tensor.norm(dim=inputs, keepdim=True))
    if name in match.biases:
        bias, scale = match.biases[name]
        tensor.add_(read(bias), alpha=scale)
    return tensor
