"""Faults under a real scheduler. CI runs the few that are not marked `slow`."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import services


@pytest.fixture(scope="session")
def outside(tmp_path_factory):
    """Servers of these tests' own, since they stop them."""
    folder = tmp_path_factory.mktemp("outside")
    with services.postgres(folder / "postgres") as postgres, services.seaweedfs(folder / "s3") as s3:
        yield {"database": postgres, "s3": s3}


@pytest.fixture(scope="session")
def small_disk(tmp_path_factory):
    @contextmanager
    def mounted(size):
        folder = tmp_path_factory.mktemp("disk")
        mount = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "tmpfs", folder]
        if os.geteuid() or subprocess.run(mount, capture_output=True, timeout=60).returncode:
            pytest.skip("mounting a small disk needs root")
        try:
            yield folder
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True, timeout=60)

    return mounted
