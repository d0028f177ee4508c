"""Homes that were made by hand, under the usual umask."""

import os
import stat
from pathlib import Path

import pytest

from tests.support.installation import Installation
from tiltyard.admin.doctor import examine
from tiltyard.pipeline.platform import Platform
from tiltyard.settings import load_settings


@pytest.fixture
def home(tmp_path, monkeypatch):
    before = os.umask(0o022)
    (home := tmp_path / "home").mkdir()
    (home / "tiltyard.toml").write_text('token = "hunter2"\n')
    monkeypatch.setenv("TILTYARD_HOME", str(home))
    yield home
    os.umask(before)


def modes(*paths):
    return [stat.S_IMODE(path.stat().st_mode) for path in paths]


def test_a_command_closes_a_new_home_or_an_old_one_and_its_backup(home, tmp_path):
    tiltyard, private = Installation(home), (home, home / "tiltyard.toml", home / "records.db")
    tiltyard("list")
    assert modes(*private) == [0o700, 0o600, 0o600]
    for path in private:
        path.chmod(0o755)
    tiltyard("backup", tmp_path / "saved")
    assert modes(*private, tmp_path / "saved") == [0o700] * 4


def test_records_and_artifacts_outside_the_home_are_closed_from_the_start(home, tmp_path, monkeypatch):
    (shared := tmp_path / "shared").mkdir()
    monkeypatch.setenv("TILTYARD_DATABASE_URL", f"sqlite:///{shared}/team.db")
    monkeypatch.setenv("TILTYARD_ARTIFACT_STORE", str(shared))
    (platform := Platform(load_settings())).db.migrate()
    platform.store.prepare()
    assert modes(shared / "team.db", shared / "team.db-wal") == [0o600, 0o600]
    assert modes(shared, shared / platform.installation) == [0o755, 0o700]


@pytest.mark.parametrize(("mode", "folder"), [(0o1777, "servers"), (0o755, "www")])
def test_a_folder_that_others_need_keeps_its_mode(home, mode, folder):
    for name in {"servers", folder}:
        (home / name).mkdir()
    home.chmod(mode)
    Platform(load_settings()).db.migrate()
    assert modes(home, home / "records.db", home / "tiltyard.toml", home / "servers") == [mode, 0o600, 0o600, 0o700]


def test_doctor_names_what_could_not_be_closed(home, monkeypatch):
    def privacy():
        (platform := Platform(load_settings())).db.migrate()
        return next(check for check in examine(platform) if check.name == "privacy")

    def as_another_user(path, mode):
        raise PermissionError

    monkeypatch.setattr("huggingface_hub.HfApi.model_info", lambda *_, **__: None)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "chmod", as_another_user)
        found = privacy()
    assert not found.ok and str(home / "records.db") in found.detail and str(home / "tiltyard.toml") in found.detail
    assert privacy().ok
