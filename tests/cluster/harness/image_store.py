"""containerd's unpacked images. The cache holds one store, in which no pod ever runs, and each node gets a clone."""

import gzip
import hashlib
import json
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from tests.cluster.harness import images
from tests.cluster.harness.machine import CACHE, PATH, retry, run, stop

_LAYOUT = CACHE / "oci"
_EXPORTED_BLOBS = _LAYOUT / "blobs/sha256"
_STORE = CACHE / "containerd"
_STORED_BLOBS = _STORE / "io.containerd.content.v1.content/blobs/sha256"
_CONFIG = """version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]

# Garbage is collected only at start. Replacing an image frees layers, which must not go while the next is unpacked.
[plugins."io.containerd.gc.v1.scheduler"]
mutation_threshold = 1000000
"""


def provide(destination):
    """Bring the images up to date with the checkout, and clone the store into that folder."""
    with FileLock(CACHE / "images.lock"):
        images.build()
        _export()
        _import()
        _clone(destination)


def _export():
    """buildah gzips each layer that it exports, every time, unless the layout holds that layer uncompressed."""
    for image in (images.BASE, images.QUANTIZER, images.SERVER, images.GATEWAY):
        images.export(image, _LAYOUT)
        if compressed := [blob for blob in _EXPORTED_BLOBS.iterdir() if _is_gzip(blob)]:
            for blob in compressed:
                _decompress(blob)
            images.export(image, _LAYOUT)
    _drop_superseded()


def _is_gzip(blob):
    with blob.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _decompress(blob):
    partial, digest = _LAYOUT / "partial", hashlib.sha256()
    with gzip.open(blob) as source, partial.open("wb") as target:
        while chunk := source.read(2**20):
            digest.update(chunk)
            target.write(chunk)
    partial.rename(_EXPORTED_BLOBS / digest.hexdigest())
    blob.unlink()


def _drop_superseded():
    """A manifest loses its name to the next one of the same image."""

    def blob(descriptor):
        return _EXPORTED_BLOBS / descriptor["digest"].removeprefix("sha256:")

    index = json.loads((_LAYOUT / "index.json").read_text())
    index["manifests"] = [entry for entry in index["manifests"] if entry.get("annotations")]
    (_LAYOUT / "index.json").write_text(json.dumps(index))
    used = set()
    for entry in index["manifests"]:
        manifest = json.loads(blob(entry).read_text())
        used.update(map(blob, [entry, manifest["config"], *manifest["layers"]]))
    for unused in set(_EXPORTED_BLOBS.iterdir()) - used:
        unused.unlink()


def _import():
    with tempfile.TemporaryDirectory() as name, _containerd(Path(name)) as ctr:
        archive = Path(name) / "images.tar"
        with tarfile.open(archive, "w", copybufsize=2**20) as tar:
            for file in ("oci-layout", "index.json"):
                tar.add(_LAYOUT / file, file)
            # An import may leave out the blobs that containerd has, which is all the big ones after the first.
            for blob in _EXPORTED_BLOBS.iterdir():
                if not (_STORED_BLOBS / blob.name).exists():
                    tar.add(blob, blob.relative_to(_LAYOUT))
        run(*ctr, "images", "import", archive, seconds=900)


@contextmanager
def _containerd(folder):
    config, socket = folder / "containerd.toml", folder / "containerd.sock"
    config.write_text(_CONFIG)
    command = ["containerd", f"--config={config}", f"--root={_STORE}", f"--state={folder}/run", f"--address={socket}"]
    ctr = ["ctr", f"--address={socket}", "--namespace=k8s.io"]
    daemon = subprocess.Popen([*command, "--log-level=fatal"], env={"PATH": PATH})
    try:
        retry(lambda: run(*ctr, "version"), seconds=30)
        yield ctr
    finally:
        stop(daemon)


def _clone(destination):
    """Layers never change, so hard links will do. The databases do change, and are copied."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    run("cp", "--archive", "--link", _STORE, destination)
    for database in destination.glob("*/*.db"):
        database.unlink()
        shutil.copy(_STORE / database.relative_to(destination), database)
