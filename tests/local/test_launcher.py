"""Stopping and moving a home, with sleeping processes in place of Airflow and the servers."""

import json
import os
import socket
import sys
from importlib.metadata import version

import pytest

from tests.support.installation import Installation
from tiltyard.errors import TiltyardError
from tiltyard.local.airflow_home import AirflowHome
from tiltyard.local.launcher import Launcher
from tiltyard.pipeline.platform import Platform
from tiltyard.runtime.processes import Detached
from tiltyard.settings import Settings


@pytest.fixture
def running(tmp_path):
    """A supervisor and a server, in the home `tmp_path / "home"`."""
    (server := tmp_path / "home" / "servers" / "model").mkdir(parents=True)
    processes = []
    for folder, key in ((tmp_path / "home", "supervisor"), (server, "process")):
        with Detached.starting(
            [sys.executable, "-c", "import time; time.sleep(300)"], folder / "log", os.environ
        ) as it:
            addresses = dict.fromkeys(["url", "endpoint"], "http://127.0.0.1:8123")
            launch = {key: it.model_dump(), "home": str(tmp_path / "home"), "release": version("tiltyard")} | addresses
            (folder / "launch.json").write_text(json.dumps(launch))
            processes.append(it)
    yield processes
    for process in processes:
        process.stop(0)


@pytest.mark.parametrize("line", ["keep_top = 0", "not TOML", 'database_url = "nonsense"', 'url = "http://team"'])
def test_down_works_whatever_the_settings_say(running, tmp_path, line):
    (tmp_path / "home" / "tiltyard.toml").write_text(line)
    assert Installation(tmp_path / "home")("down") == {"url": "http://127.0.0.1:8123"}
    assert not any(process.is_alive() for process in running)


def test_up_restarts_a_home_that_was_moved_while_it_ran(running, tmp_path):
    moved = (tmp_path / "home").rename(tmp_path / "moved")
    Platform(Settings(home=moved)).db.migrate()
    # A port that is taken ends the new start before Airflow's.
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(TiltyardError, match="cannot use port"):
        Launcher(Platform(Settings(home=moved, port=taken.getsockname()[1]))).up()
    assert not any(process.is_alive() for process in running)


def test_a_platform_of_another_release_is_neither_used_nor_stopped_unasked(running, tmp_path):
    launch = json.loads((file := tmp_path / "home" / "launch.json").read_text())
    file.write_text(json.dumps({name: launch[name] for name in ("supervisor", "url")}))
    assert "another release" in Installation(tmp_path / "home")("up", code=2)["error"]
    assert all(process.is_alive() for process in running)
    Installation(tmp_path / "home")("down")
    assert not any(process.is_alive() for process in running)


def test_a_dags_folder_of_another_user_is_refused(tmp_path, monkeypatch):
    (tmp_path / "dags").mkdir()
    monkeypatch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(TiltyardError, match="dags belongs to another user"):
        AirflowHome(Settings(home=tmp_path)).prepare()


def test_airflows_folders_follow_a_moved_home(tmp_path):
    def config(home):
        return (
            f"plugins_folder = /the/users/own\nsql_alchemy_conn = sqlite:///{home}/airflow/airflow.db\n"
            f"base_log_folder = {home}/airflow/logs\n"
        )

    (tmp_path / "airflow").mkdir()
    (file := tmp_path / "airflow" / "airflow.cfg").write_text(config("/old place"))
    AirflowHome(Settings(home=tmp_path)).environment()
    assert file.read_text() == config(tmp_path)
