"""House rules for every DAG, checked in a process of their own so that its imports can be seen."""

import json
import os
import subprocess
import sys
from itertools import pairwise, product
from pathlib import Path

import pytest

from tiltyard.orchestration.pools import STEP_POOL, pool_definitions
from tiltyard.settings import Settings
from tiltyard.submission.actions import LIFECYCLE_KEYS

DESCRIBE = """
import json, pathlib, runpy, socket, sys

def refuse(*arguments):
    raise AssertionError("parsing a DAG must contact nothing")
socket.socket.connect = refuse

dags = {}
for path in pathlib.Path("dags").glob("*.py"):
    dag = runpy.run_path(str(path))["dag"]
    dags[path.stem] = {
        "id": dag.dag_id, "doc": dag.doc_md, "paused": dag.is_paused_upon_creation, "params": list(dag.params),
        "tasks": {
            task.task_id: {
                "limit": bool(task.execution_timeout), "retries": task.retries,
                "after": sorted(task.upstream_task_ids), "teardown": task.is_teardown,
                "fails_the_run": task.on_failure_fail_dagrun,
                "group": task.task_group.group_id,
                "classes": [base.__name__ for base in type(task).__mro__],
            }
            for task in dag.tasks
        },
    }
print(json.dumps({"dags": dags, "modules": list(sys.modules)}))
"""


@pytest.fixture(scope="module", params=["local", "cluster"])
def parsed(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    environment = os.environ | {"AIRFLOW_HOME": str(home), "TILTYARD_HOME": str(home), "TILTYARD_PRESET": request.param}
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", DESCRIBE], cwd=root, env=environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]) | {"preset": request.param}


def test_parsing_imports_no_torch(parsed):
    assert not {"torch", "transformers", "llmcompressor"} & set(parsed["modules"])


def test_every_dag_is_named_after_its_file_documented_and_unpaused(parsed):
    assert len(parsed["dags"]) == 11
    for name, dag in parsed["dags"].items():
        assert (dag["id"], dag["paused"], bool(dag["doc"])) == (f"tiltyard_{name}", False, True)


def test_every_task_has_a_time_limit_and_retries(parsed):
    tasks = {(name, task): facts for name, dag in parsed["dags"].items() for task, facts in dag["tasks"].items()}
    assert [task for task, facts in tasks.items() if not (facts["limit"] and facts["retries"])] == []


# Each `a > b` is an edge, and `a > b,c` two. In a submission, `admit` also hands the id to each task but the last.
EDGES = {
    "submission": [
        "admit > wait_for_room > place > quantize > deploy > wait_for_turn > stress_check > go_live",
        "go_live > trigger_profiling,trigger_family_friendly,trigger_battles > settle",
        "admit > place,quantize,deploy,wait_for_turn,stress_check,go_live",
        "admit > trigger_profiling,trigger_family_friendly,trigger_battles",
    ],
    "lifecycle": ["act > wait_for_room > place > deploy > go_live > settle"],
    "profiling": ["begin > wait_for_room > deploy_profiler > sweep > record > remove_profiler"],
    "family_friendly": ["judge_replies > record > model_eval > settle"],
    "battles": ["begin > fight"],
    "nightly_sweep": [
        "battles,rate,deactivate,tear_down,reprofile > fail_the_run",
        "is_on_time > has_battles > battles > rate > deactivate > tear_down > reprofile > report,profiles_to_start",
        "profiles_to_start > start_profile",
        "reprofile > training_to_start > start_training",
    ],
    "compare": [
        "needs_judge > fight > await_votes > await_scores,withdraw_queue",
        "scores_to_start > start_score > await_scores > report",
    ],
    "tune": ["check > search > remove_variants,winner_to_submit", "check > winner_to_submit > submit_winner > report"],
    "train_judge": ["train > report,remove_texts"],
    "reconcile": ["find_missing_scores > restart_score", "repair > publish"],
}


@pytest.mark.parametrize("name", EDGES)
def test_the_edges(parsed, name):
    stages = (pairwise(stage.split(",") for stage in line.split(" > ")) for line in EDGES[name])
    expected = {edge for pairs in stages for pair in pairs for edge in product(*pair)}
    tasks = parsed["dags"][name]["tasks"]
    assert {(before, task) for task, facts in tasks.items() for before in facts["after"]} == expected
    assert {task for task, facts in tasks.items() if facts["teardown"]} == tasks.keys() & {
        "settle",
        "remove_profiler",
        "remove_variants",
        "remove_texts",
        "withdraw_queue",
    }


def test_a_teardown_can_fail_a_run_whose_report_was_skipped(parsed):
    tasks = [facts for dag in parsed["dags"].values() if "report" in dag["tasks"] for facts in dag["tasks"].values()]
    assert {facts["fails_the_run"] for facts in tasks if facts["teardown"]} == {True}


@pytest.mark.parametrize("name", ["submission", "lifecycle"])
def test_a_submission_and_a_redeploy_share_the_rollout_group(parsed, name):
    tasks = parsed["dags"][name]["tasks"]
    assert {tasks[task]["group"] for task in ("wait_for_room", "deploy", "go_live")} == {"rollout"}


def test_steps_are_pods_on_a_cluster_only(parsed):
    pods = {
        (name, task)
        for name, dag in parsed["dags"].items()
        for task, facts in dag["tasks"].items()
        if "KubernetesPodOperator" in facts["classes"]
    }
    steps = {
        ("submission", "quantize"),
        ("submission", "deploy"),
        ("lifecycle", "deploy"),
        ("profiling", "deploy_profiler"),
        ("train_judge", "train"),
    }
    assert pods == (steps if parsed["preset"] == "cluster" else set())


def test_the_forms_offer_the_conf_of_the_contract(parsed):
    forms = {name: set(dag["params"]) for name, dag in parsed["dags"].items()}
    assert forms["profiling"] == {"submission_id", "batches", "samples", "input_tokens", "output_tokens"}
    assert forms["family_friendly"] == {"submission_id", "samples"}
    assert (forms["battles"], forms["nightly_sweep"]) == ({"submission_id", "budget"}, {"dry_run"})
    assert forms["lifecycle"] == LIFECYCLE_KEYS
    assert forms["compare"] == {"new", "old", "battles", "margin", "judge", "dataset"}
    assert forms["tune"] == {"submission_id", "space", "battles", "max_latency", "judge", "dataset"}
    assert {"model_repo", "temperature", "bot_template", "reward_bot_template"} <= forms["submission"]


def test_airflow_will_find_every_dag_file():
    # It silently skips a file that lacks either word.
    files = (Path(__file__).parents[2] / "dags").glob("*.py")
    assert [
        path.name for path in files if not all(word in path.read_text().lower() for word in ("airflow", "dag"))
    ] == []


def test_the_step_pool_counts_the_tasks_that_wait_for_their_pods():
    assert pool_definitions(Settings(step_slots=3))[STEP_POOL].items() >= {"slots": 3, "include_deferred": True}.items()
