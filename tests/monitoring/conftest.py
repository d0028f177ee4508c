import subprocess

import pytest

from tests.kubernetes.conftest import FOLDER

MONITORING = FOLDER / "monitoring"


@pytest.fixture
def rule_file(tmp_path):
    """Made as the manual says."""
    (file := tmp_path / "tiltyard-rules.yaml").write_bytes(
        subprocess.check_output(["sed", "1,/^spec:$/d", MONITORING / "alerts.yaml"], timeout=60)
    )
    return file
