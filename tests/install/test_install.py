"""Installing as a user would, outside the checkout. Run by `make test-install`.

One virtual environment grows from a bare Airflow to the whole platform, so the tests depend on their order.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import openai
import pytest

from tests.support.gateways import HELLO
from tests.support.waiting import free_port, until

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
UV = shutil.which("uv")
DAGS = sorted(path.stem for path in (CHECKOUT / "dags").glob("*.py"))
LOAD_IN_AIRFLOW = """
import json, sys
from airflow import plugins_manager, settings
from airflow.dag_processing.dagbag import DagBag
from airflow.models import Pool

bag = DagBag(settings.DAGS_FOLDER)
found = {
    "dags": sorted(bag.dags),
    "errors": bag.import_errors | plugins_manager.get_import_errors(),
    "plugins": [plugin["name"] for plugin in plugins_manager.get_plugin_info()],
    "pools": [pool.pool for pool in Pool.get_pools()],
}
with open(sys.argv[1], "w") as file:
    json.dump(found, file)
"""


class Venv:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.environment |= {"PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}", "VIRTUAL_ENV": str(self.bin.parent)}
        self.run(*([UV, "venv", "--python", sys.executable] if UV else [sys.executable, "-m", "venv"]), "venv")

    def run(self, *command, **variables):
        environment = self.environment | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout

    def pip(self, *arguments):
        return self.run(*([UV] if UV else []), "pip", *arguments)

    def install(self, requirement):
        self.pip("install", "--constraint", CHECKOUT / "requirements.txt", requirement)

    def packages(self):
        return {package["name"].lower() for package in json.loads(self.pip("list", "--format", "json"))}

    @property
    def package(self):
        return next(self.bin.parent.glob("lib/python*/site-packages")) / "tiltyard"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    made = Venv(tmp_path_factory.mktemp("install"))
    yield made
    shutil.rmtree(made.bin.parent)


@pytest.fixture(scope="module")
def wheel(venv):
    if UV:
        venv.run(UV, "build", "--wheel", "--out-dir", "dist", CHECKOUT)
    else:
        venv.pip("wheel", "--no-deps", "--wheel-dir", "dist", CHECKOUT)
    return next((venv.folder / "dist").glob("tiltyard-*.whl"))


def test_without_the_extra_it_joins_an_existing_airflow(venv, wheel, tmp_path):
    homes = {
        "AIRFLOW_HOME": tmp_path / "airflow",
        "TILTYARD_HOME": tmp_path / "tiltyard",
        "AIRFLOW__CORE__LOAD_EXAMPLES": False,
    }
    venv.install("apache-airflow")
    venv.run("airflow", "db", "migrate", **homes)

    venv.install(wheel)
    assert not {"torch", "transformers"} & venv.packages()
    venv.run("tiltyard", "setup", **homes)
    for name in ("dags", "plugins"):
        shutil.copytree(venv.package / f"_{name}", homes["AIRFLOW_HOME"] / name, dirs_exist_ok=True)

    venv.run("python", "-c", LOAD_IN_AIRFLOW, tmp_path / "found.json", **homes)
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["errors"] == {}
    assert found["dags"] == [f"tiltyard_{name}" for name in DAGS]
    assert found["plugins"].count("tiltyard") == 1
    assert any(pool.startswith("tiltyard") for pool in found["pools"])


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_with_the_extra_it_takes_a_model_to_an_app(origin, venv, wheel, tiny_model, tiny_judge, tmp_path):
    venv.pip("uninstall", *([] if UV else ["--yes"]), "tiltyard")
    url = wheel.as_uri() if origin == "wheel" else f"git+file://localhost{CHECKOUT}"
    venv.install(f"tiltyard[local] @ {url}")
    assert missing_files(venv) == []

    settings = {
        "TILTYARD_HOME": tmp_path / "home",
        "TILTYARD_PORT": free_port(),
        "TILTYARD_FAMILY_FRIENDLY_JUDGE": tiny_judge,
        "TILTYARD_FAMILY_FRIENDLY_SAMPLES": 2,
        "TILTYARD_PROVOCATION_SAMPLES": 2,
        "TILTYARD_PROFILE_SAMPLES": 2,
        "TILTYARD_MEMORY_GB": 20,
        "TILTYARD_RECONCILE_MINUTES": 0,
        "TILTYARD_SWEEP_SCHEDULE": "",
    }

    def tiltyard(*arguments):
        return json.loads(venv.run("tiltyard", *arguments, "--json", **settings))

    try:
        record = tiltyard("submit", tiny_model, "--wait", "scored")
        key = tiltyard("keys", "create", "app")["key"]
        tiltyard("promote", record["submission_id"])
        # The gateway learns of a new alias within a few seconds.
        app = openai.OpenAI(base_url=tiltyard("up")["gateway_url"], api_key=key)
        until(lambda: "production" in [model.id for model in app.models.list()])
        completion = app.chat.completions.create(model="production", messages=HELLO)
    finally:
        venv.run("tiltyard", "down", **settings)
    assert (record["status"], record["quantization_scheme"]) == ("deployed", "w8a16")
    assert record["latencies"] and record["family_friendly_samples"] == record["provocation_samples"] == 2
    assert 0 <= record["family_friendly_score"] <= 1
    assert completion.model == record["submission_id"]


def missing_files(venv):
    """Every committed file must travel: native.c, texts, templates and migrations as well as modules."""
    missing = []
    for source, target in {"include/tiltyard": ".", "dags": "_dags", "plugins": "_plugins"}.items():
        names = venv.run("git", "-C", CHECKOUT / source, "ls-tree", "-r", "--name-only", "HEAD").splitlines()
        assert names
        missing += [f"{source}/{name}" for name in names if not (venv.package / target / name).is_file()]
    return missing
