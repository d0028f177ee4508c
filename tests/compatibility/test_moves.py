"""Each kind of move, on a small package, in a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

import tiltyard
from tiltyard.released.moves import MOVES

FILES = {
    "__init__.py": """
from tiltyard.released.importing import keep_released_names
keep_released_names({
    "yard.old": "yard.new",
    "yard.kept:Trigger": "yard.new:Trigger",
    "yard.split:Trigger": "yard.new:Trigger",
    "yard.old:Renamed": "yard.new:Trigger",
    "yard.old:Trigger.old_method": "yard.new:Trigger.method",
})
""",
    "new.py": """
import sys
class Trigger:
    def method(self, given):
        return type(self).__name__, given
if __name__ == "__main__":
    print("ran with", *sys.argv[1:])
""",
    "kept.py": "OWN = 1\n",
}


@pytest.fixture
def python(tmp_path):
    (tmp_path / "yard").mkdir()
    for name, text in FILES.items():
        (tmp_path / "yard" / name).write_text(text)

    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=60)
        return (done.stdout + done.stderr).splitlines()[-1]

    return run


def test_a_moved_module_is_the_same_module_and_still_a_program(python):
    assert python("-c", "import yard.old, yard.new; print(yard.old is yard.new)") == "True"
    assert python("-m", "yard.old", "spec.json") == "ran with spec.json"


@pytest.mark.parametrize("module", ["old", "kept", "split"])
def test_a_class_path_that_airflow_stored_gives_the_moved_class(python, module):
    assert python("-c", f"from yard.{module} import Trigger; print(Trigger)") == "<class 'yard.new.Trigger'>"


def test_a_moved_module_answers_to_the_old_names_of_its_classes_and_methods(python):
    assert python("-c", "from yard.old import Renamed; print(*Renamed().old_method(1))") == "Trigger 1"


def test_a_module_keeps_its_own_names_and_gains_no_others(python):
    assert python("-c", "import sys, yard.kept; print(yard.kept.OWN, 'yard.new' in sys.modules)") == "1 False"
    assert python("-c", "from yard.kept import absent").startswith("ImportError: cannot import name 'absent'")


def test_only_released_names_are_in_the_table():
    lists = (Path(__file__).parent / "releases").glob("*/surface.txt")
    released = {
        line.removeprefix("name ").partition("(")[0] for path in lists for line in path.read_text().splitlines()
    }
    assert MOVES.keys() <= released


def test_the_public_modules_exist_and_are_documented():
    root, page = Path(tiltyard.__file__).parents[1], (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    for module in tiltyard.PUBLIC_MODULES:
        assert (root / f"{module.replace('.', '/')}.py").exists() and f"`{module}`" in page
