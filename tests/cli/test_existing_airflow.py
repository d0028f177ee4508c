"""The command in a shell of an Airflow that Tiltyard did not start."""

import pytest

from tests.support.installation import Installation
from tiltyard.admin import doctor
from tiltyard.errors import TiltyardError
from tiltyard.local.airflow_home import SETUP_MARK
from tiltyard.pipeline.platform import Platform
from tiltyard.settings import Settings


@pytest.fixture
def in_the_scheduler(tmp_path):
    installation = Installation(tmp_path / "home", database_url=f"sqlite:///{tmp_path / 'shared.db'}")
    installation.environment["AIRFLOW_HOME"] = str(tmp_path / "airflow")
    return installation


@pytest.mark.parametrize("command", [["token"], ["up"], ["submit", "owner/model"]])
def test_no_second_airflow_is_started_on_its_records(in_the_scheduler, command):
    assert "Set TILTYARD_URL" in in_the_scheduler(*command, code=2)["error"]
    assert not (in_the_scheduler.home / "airflow").exists()


def test_nor_on_records_that_setup_gave_to_it(tmp_path):
    (tmp_path / SETUP_MARK).touch()
    assert "`tiltyard setup` left" in Installation(tmp_path)("token", code=2)["error"]


def test_doctor_reads_its_executor(in_the_scheduler):
    in_the_scheduler.environment |= {"AIRFLOW__CORE__EXECUTOR": "KubernetesExecutor", "HF_HUB_OFFLINE": "1"}
    checks = {check["name"]: check for check in in_the_scheduler("doctor", code=1)["checks"]}
    assert not checks["executor"]["ok"] and "set runtime to kubernetes" in checks["executor"]["detail"]


def test_an_executor_with_workers_needs_shared_records_and_storage():
    def finding(settings, executor):
        return doctor.probes_for(platform := Platform(settings), lambda: executor)["executor"](platform)

    assert "LocalExecutor" in finding(Settings(), "LocalExecutor")
    with pytest.raises(TiltyardError, match="set database_url to PostgreSQL, artifact_store to"):
        finding(Settings(preset="cluster"), "LocalExecutor,CeleryExecutor")
    shared = Settings(preset="cluster", database_url="postgresql://db/x", artifact_store="s3://bucket/x")
    assert "workers and the API server need their own access to S3" in finding(shared, "CeleryExecutor")


@pytest.mark.parametrize(
    ("options", "error"), [(["--pool", "l4"], "need --gpu"), (["--gpu", "--scheme", "w8a61"], "did you mean 'w8a16'")]
)
def test_doctors_options_are_checked(tmp_path, options, error):
    installation = Installation(tmp_path)
    installation.environment["HF_HUB_OFFLINE"] = "1"
    assert error in installation("doctor", *options, code=2)["error"]
