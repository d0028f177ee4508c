"""An adapter becomes an artifact that every engine reads alike, and is checked on its base's artifact."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from tiltyard.admission.adapters.base import Base
from tiltyard.admission.adapters.config import CONFIG_FILE, MERGE, AdapterConfig
from tiltyard.admission.adapters.layers import Match, match_layers
from tiltyard.admission.tensors import is_buffer
from tiltyard.artifacts import checkpoint
from tiltyard.artifacts.store import Store
from tiltyard.errors import TiltyardError
from tiltyard.modeling import lora
from tiltyard.modeling.weights import Weights
from tiltyard.quantizer.choice import choose
from tiltyard.quantizer.fidelity import Reference
from tiltyard.quantizer.layer_plan import make_plan
from tiltyard.quantizer.shards import Tensors, require_finite, save_shard
from tiltyard.quantizer.source_files import SourceFiles, source_files
from tiltyard.quantizer.spec import QUANTIZER_VERSION, AdapterBuild
from tiltyard.quantizer.streamed_model import DEVICE

log = logging.getLogger(__name__)

CHECKED_LENGTH = 64  # of each chat. The base's artifact has been checked on all of them.
_SCALING_KEYS = {"r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern"}


def build_adapter(build: AdapterBuild, store: Store) -> None:
    log.info("Preparing the adapter %s at %s", build.source.location, build.source.revision[:12])
    base_artifact = choose(store, build.base).build.artifact
    with TemporaryDirectory(prefix="tiltyard-adapter-") as name:
        scratch = Path(name)
        (scratch / "adapter").mkdir()
        with (
            source_files(build.source, scratch / "adapter", CONFIG_FILE) as files,
            source_files(build.base.source, scratch) as base_files,
        ):
            config, base = AdapterConfig.read(files.config), base_files.text_model()
            match = checked_match(files, base.as_base())
            _require_untrained_copies(files, match, base)
            stored = {
                name: files.read(name) for each in match.layers.values() for name in (each.tensor_a, each.tensor_b)
            }
            for file, content in files.settings().items():
                (scratch / file).write_bytes(content)
            served, fidelity = _uniform(stored, match), None
            if make_plan("none", base.config, base.shapes).is_checkable:
                folder = checkpoint.fetch(store, base_artifact, scratch)
                reference = Reference(
                    folder, base.weights(), scratch, partial(_as_peft_would, config, match, stored), CHECKED_LENGTH
                )
                artifact = Weights.in_folder(json.loads((folder / "config.json").read_bytes()), folder)
                fidelity = reference.compare(folder, artifact, partial(_as_served, served))
                log.info("Fidelity to PEFT on the source: %s", fidelity)
        if checkpoint.read_manifest(store, build.artifact) is None:
            _store(build, store, match, served, scratch)
    store.write(build.fidelity_key(base_artifact), json.dumps(fidelity and fidelity.model_dump()).encode())


def checked_match(adapter: SourceFiles, base: Base) -> Match:
    """With the checks that admission cannot make, as they need the tensors' values."""
    match = match_layers(AdapterConfig.read(adapter.config), adapter.shapes, base)
    zeros = set()
    for name in adapter.shapes:
        require_finite({name: (tensor := adapter.read(name))})
        if not (tensor.is_floating_point() or is_buffer(name)):
            raise TiltyardError(f"The adapter's {name[:200]!r} does not hold floats. Save the adapter again.")
        if not tensor.any():
            zeros.add(name)
    is_trained = any(each.scale and zeros.isdisjoint((each.tensor_a, each.tensor_b)) for each in match.layers.values())
    if not (is_trained or match.trained or match.rows):
        raise TiltyardError("The adapter is all zeros, so it would answer as its base does. Submit a trained one.")
    return match


def _require_untrained_copies(adapter: SourceFiles, match: Match, base: SourceFiles) -> None:
    for original, name in match.copies.items():
        copy = adapter.read(name)
        if not torch.equal(copy, base.read(base.as_base().stored_name(original)).to(copy.dtype)):
            raise TiltyardError(f"The adapter's {name[:200]!r} is not its base's, and cannot be served. {MERGE}")
        log.info("Dropping %s, which equals the base's", name)


def _uniform(stored: Tensors, match: Match) -> Tensors:
    """With one rank and a scale of 1. vLLM ignores `rank_pattern` and `alpha_pattern`, and this way need not."""
    tensors = {}
    for layer in match.layers.values():
        down, up, padding = stored[layer.tensor_a].float(), stored[layer.tensor_b].float(), match.rank - layer.rank
        name_a, name_b = lora.tensor_names(layer.path)
        tensors[name_a] = torch.nn.functional.pad(down, (0, 0, 0, padding))
        tensors[name_b] = torch.nn.functional.pad(up * layer.scale, (0, padding))
    return tensors


@contextmanager
def _as_served(tensors: Tensors, model: torch.nn.Module) -> Iterator[None]:
    hooks = lora.LoraHooks(model)
    with hooks.applying([(hooks.load("checked", tensors, DEVICE), lora.ALL_ROWS)]):
        yield


def _store(build: AdapterBuild, store: Store, match: Match, tensors: Tensors, scratch: Path) -> None:
    modules = sorted({layer.path.rpartition(".")[2] for layer in match.layers.values()})
    config = {"peft_type": "LORA", "r": match.rank, "lora_alpha": match.rank, "target_modules": modules}
    (scratch / CONFIG_FILE).write_text(json.dumps(config, indent=2))
    save_shard(tensors, scratch / lora.WEIGHTS_FILE)
    names = (*build.source.other_files, lora.WEIGHTS_FILE)
    files = [checkpoint.add_file(store, build.artifact, scratch / name, name) for name in names]
    origin = {"source": build.source.location, "revision": build.source.revision}
    checkpoint.seal(store, build.artifact, files, origin | {"quantizer_version": QUANTIZER_VERSION})


class _Zero(torch.nn.Module):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs.new_zeros(())


@contextmanager
def _as_peft_would(config: AdapterConfig, match: Match, stored: Tensors, model: torch.nn.Module) -> Iterator[None]:
    """A streamed model finds its weights by their names, so PEFT's layers run beside the model's, not around them."""
    import peft  # late, as only an adapter needs it

    by_path = {layer.path: layer for layer in match.layers.values()}
    layers = {path: lora.find_layer(model, path) for path in by_path}
    settings = peft.LoraConfig(target_modules=list(layers), **config.model_dump(include=_SCALING_KEYS))
    peft.inject_adapter_in_model(settings, model, low_cpu_mem_usage=True)
    unused = set(layers)

    def add(
        path: str, update: torch.nn.Module, _: object, inputs: tuple[torch.Tensor], output: torch.Tensor
    ) -> torch.Tensor:
        unused.discard(path)
        return output + update(*inputs)

    for path, layer in layers.items():
        update, names = model.get_submodule(path), by_path[path]
        model.set_submodule(path, layer)
        update.base_layer = _Zero()
        for matrix, name in ((update.lora_A.default, names.tensor_a), (update.lora_B.default, names.tensor_b)):
            matrix.weight = torch.nn.Parameter(stored[name].to(DEVICE, torch.float32), requires_grad=False)
        layer.register_forward_hook(partial(add, path, update))
    yield
    if unused:
        raise TiltyardError(f"The base never calls its layer {min(unused)!r}, so the adapter would be lost. {MERGE}")
