"""Build the base and the images with buildah, whose layer cache makes a second build quick."""

import hashlib
import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.cluster.harness.machine import CACHE, run, say

BASE = "localhost/tiltyard-base:test"
QUANTIZER = "localhost/tiltyard-quantizer:test"
GATEWAY = "localhost/tiltyard-gateway:test"
SERVER = "localhost/tiltyard-server:test"

_REPOSITORY = Path(__file__).parents[3]
_BASE_DOCKERFILE = Path(__file__).parent / "base/Dockerfile"
_FOLDER = CACHE / "buildah"
_POLICY = f"--signature-policy={_FOLDER}/policy.json"
_DEBIAN_PACKAGES = "base-files,coreutils,dash,libc-bin,libstdc++6,python3,python3-venv"
_BUILD_SECONDS = 1800


def build():
    _FOLDER.mkdir(parents=True, exist_ok=True)
    (_FOLDER / "registries.conf").touch()
    (_FOLDER / "policy.json").write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
    _build_base()
    say("building the quantizer, server and gateway images")
    with ThreadPoolExecutor() as pool:
        builds = [
            pool.submit(_build_from_base, QUANTIZER, "quantizer"),
            pool.submit(_build_from_base, GATEWAY, "gateway"),
            pool.submit(_build_from_base, SERVER, "server", "--build-arg=REQUIREMENTS=requirements-cpu.txt"),
        ]
    for finished in builds:
        finished.result()


def export(image, layout):
    """Add the image to the OCI layout in that folder."""
    _buildah("push", _POLICY, "--quiet", "--compression-level=1", image, f"oci:{layout}:{image}")


def _build_base():
    pins = _shared_pins()
    wheels = Path(os.environ.get("PIP_FIND_LINKS") or os.devnull)
    recipe = hashlib.sha256(f"{_BASE_DOCKERFILE.read_text()}{_DEBIAN_PACKAGES}{pins}".encode()).hexdigest()
    built = _FOLDER / "base-recipe"
    if built.exists() and built.read_text() == recipe:
        return
    say(f"building the base image, which takes minutes; it is kept in {CACHE}")
    with tempfile.TemporaryDirectory(dir=_FOLDER) as name:
        context = Path(name)
        (context / "requirements.txt").write_text(pins)
        shutil.copy(_BASE_DOCKERFILE, context)
        # Unpacking the packages without configuring them is enough for Python, and many times quicker.
        run(
            *("mmdebstrap", "--mode=root", "--variant=extract", f"--include={_DEBIAN_PACKAGES}"),
            *("bookworm", context / "rootfs.tar"),
            seconds=_BUILD_SECONDS,
        )
        _bud(BASE, f"--volume={wheels if wheels.is_dir() else context}:/wheels:ro", context)
    built.write_text(recipe)


def _shared_pins():
    quantizer = (_REPOSITORY / "images/quantizer/requirements.txt").read_text().splitlines()
    server = (_REPOSITORY / "images/server/requirements-cpu.txt").read_text().splitlines()
    return "".join(f"{pin}\n" for pin in quantizer if pin in server)


def _build_from_base(image, name, *options):
    dockerfile = _REPOSITORY / "images" / name / "Dockerfile"
    _bud(image, "--layers", f"--file={dockerfile}", f"--build-arg=BASE_IMAGE={BASE}", *options, _REPOSITORY)


def _bud(image, *arguments):
    secret = [f"--secret=id=ca,src={bundle}"] if (bundle := os.environ.get("PIP_CERT")) else []
    _buildah("bud", _POLICY, "--pull-never", "--network=host", f"--tag={image}", *secret, *arguments)


def _buildah(*arguments):
    run(
        *("buildah", f"--root={_FOLDER}/root", f"--runroot={_FOLDER}/run", "--storage-driver=overlay"),
        *(f"--registries-conf={_FOLDER}/registries.conf", *arguments),
        env={"BUILDAH_ISOLATION": "chroot"},
        seconds=_BUILD_SECONDS,
    )
