import json
import threading

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file

from tests.admission.hub_server import REPO, serving
from tests.quantizer.building import admit, build
from tests.support import tiny_models
from tiltyard.artifacts import checkpoint
from tiltyard.artifacts.folder import FolderStore
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.quantizer import shards, source_files
from tiltyard.quantizer.build import work
from tiltyard.quantizer.spec import QuantizeSpec


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    return tiny_models.causal(tmp_path_factory.mktemp("sharded"), max_shard_size="150KB")


def test_download_quantization_and_upload_overlap(store, sharded, tmp_path, monkeypatch):
    """The last download and the first upload wait for each other, which stages in sequence could not do."""
    first, *_, last = sorted(path.name for path in sharded.glob("model-*"))
    meeting = threading.Barrier(2, timeout=60)
    download, upload = source_files.hf_hub_download, store.upload

    def slow_download(repo, name, **options):
        if name == last:
            meeting.wait()
        return download(repo, name, **options)

    def slow_upload(path, key):
        if path.name == first:
            meeting.wait()
        upload(path, key)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(source_files, "hf_hub_download", slow_download)
    monkeypatch.setattr(store, "upload", slow_upload)
    with serving(sharded, monkeypatch):
        assert build(store, admit(REPO), "w8a16")[1]["fidelity"]["kl_divergence"] < 1e-4


def test_a_failed_upload_fails_the_step(store, sharded, monkeypatch):
    upload = store.upload

    def flaky(path, key):
        if "00002" in path.name:
            raise TransientError("the store is down")
        upload(path, key)

    monkeypatch.setattr(store, "upload", flaky)
    with pytest.raises(TransientError, match="store is down"):
        build(store, admit(sharded), "w8a16")
    assert not list(store.files("art"))


class Recording(FolderStore):
    """Copies the store as it stands halfway through each write and after it: what a SIGKILL there would leave."""

    def __init__(self, root):
        super().__init__(root)
        self.moments = []

    def write(self, key, content):
        self._note({f"{key.rpartition('/')[0]}/.draft.part": content[: len(content) // 2]})
        super().write(key, content)
        self._note({})

    def upload(self, path, key):
        self.write(key, path.read_bytes())

    def _note(self, half_written):
        self.moments.append({file.key: self.read(file.key) for file in self.files("art")} | half_written)


def test_no_moment_before_the_last_leaves_an_artifact(sharded, tmp_path):
    source, recording = admit(sharded), Recording(tmp_path / "recording")
    build(recording, source, "w8a16")
    *interrupted, _ = recording.moments
    assert len(interrupted) > 10
    for number, moment in enumerate(interrupted):
        store = FolderStore(tmp_path / str(number))
        for key, content in moment.items():
            store.write(key, content)
        with pytest.raises(TiltyardError, match="no manifest"):
            checkpoint.fetch(store, "art", tmp_path)
    build(store, source, "w8a16")
    assert checkpoint.read_manifest(store, "art") == checkpoint.read_manifest(recording, "art")
    assert len(list(store.files("art"))) == len(list(recording.files("art")))


@pytest.mark.parametrize("scheme", ["none", "w4a16_gptq"])
def test_one_large_file_becomes_small_shards_with_the_same_tensors(store, tiny_model, tmp_path, monkeypatch, scheme):
    def tensors_by_file(folder):
        return [load_file(path) for path in sorted(folder.glob("*.safetensors"))]

    [whole] = tensors_by_file(build(FolderStore(tmp_path / "whole"), admit(tiny_model), scheme)[0])
    monkeypatch.setattr(shards, "SHARD_VALUES", 25_000)
    folder, _ = build(store, admit(tiny_model), scheme)
    parts = tensors_by_file(folder)
    assert len(parts) > 3 and all(sum(tensor.numel() for tensor in part.values()) <= 25_000 for part in parts)
    torch.testing.assert_close({name: part[name] for part in parts for name in part}, whole, rtol=0, atol=0)
    assert json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"].keys() == whole.keys()


@pytest.mark.parametrize(("gpus", "group"), [(1, 64), (2, 32), (4, None)])
def test_a_group_divides_each_gpus_share(store, tiny_model, gpus, group):
    assert build(store, admit(tiny_model), "w4a16", gpus=gpus)[1]["group_size"] == group


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine without a GPU")
def test_a_reserved_gpu_that_cuda_does_not_show_is_an_error(store):
    with pytest.raises(TiltyardError, match=r"the quantizer has 1 GPU\(s\) reserved, but CUDA shows 0"):
        work(QuantizeSpec(builds=[], needs_cuda=True), store)
