import pytest

from tests.support.installation import Installation
from tests.support.provider import KEY, KEY_VARIABLE


@pytest.fixture(scope="package")
def tiltyard(tmp_path_factory, tiny_judge):
    """One running platform for all of these tests, as starting one is slow."""
    installation = Installation(
        tmp_path_factory.mktemp("home"),
        extra_logins="developer:user,viewer:viewer",
        folder_roots="/",
        family_friendly_judge=tiny_judge,
        family_friendly_samples=4,
        provocation_samples=2,
        profile_samples=2,
        memory_gb=20,
        reconcile_minutes=0,
        sweep_schedule="",
    )
    try:
        installation.environment[KEY_VARIABLE] = KEY
        installation("up")
        yield installation
    finally:
        installation("down")
