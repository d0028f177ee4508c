"""A program written against a release keeps working. If this fails, mend the code; leave the list alone."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compatibility.surface import call_problem, python_names

HERE = Path(__file__).parent
# What a release could have had, to show that each kind of loss is found.
LOST = [
    "name tiltyard.absent",
    "name tiltyard.settings:absent",
    "name tiltyard.settings:Settings.absent(self)",
    "name tiltyard.settings:load_settings(absent=0)",
    "program tiltyard.settings",
    "command tiltyard absent",
    "command tiltyard submit flag --absent",
    "route console GET /api/absent",
    "setting absent",
    "dag tiltyard_submission task absent",
    "dag tiltyard_lifecycle conf absent",
]


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_nothing_of_a_release_is_lost(release, tmp_path):
    released = (HERE / "releases" / release / "surface.txt").read_text().splitlines()
    (tmp_path / "surface.txt").write_text("\n".join(released + LOST))
    environment = os.environ | dict.fromkeys(["AIRFLOW_HOME", "TILTYARD_HOME"], str(tmp_path))
    command = [sys.executable, HERE / "surface.py", "check", tmp_path / "surface.txt"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert [line.partition(": ")[0] for line in done.stdout.splitlines()] == LOST, done.stdout


@pytest.mark.parametrize(
    ("new", "is_broken"),
    [
        (lambda a, b=0, more=0, *, c=0, again=0: 0, False),
        (lambda a, b=0, c=0: 0, False),
        (lambda renamed, b=0, *, c=0: 0, True),
        (lambda a, more=0, b=0, *, c=0: 0, True),
        (lambda a, b, *, c=0: 0, True),
        (lambda a, *, b=0, c=0: 0, True),
        (lambda a, b=0, *, c=0, more: 0, True),
        (lambda a, b=0: 0, True),
    ],
)
def test_a_function_may_only_gain_optional_arguments(new, is_broken):
    assert bool(call_problem(inspect.signature(lambda a, b=0, *, c=0: 0), inspect.signature(new))) == is_broken


def test_the_documented_modules_exist_and_their_names_are_listed():
    assert {"tiltyard.client", "tiltyard.errors:TiltyardError", "tiltyard.settings:load_settings()"} <= set(
        python_names()
    )
