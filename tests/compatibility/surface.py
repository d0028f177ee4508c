"""All that a program can rely on, a line each. It describes whichever Tiltyard is first on the path.

    python tests/compatibility/surface.py list          # at a release, into releases/VERSION/surface.txt
    python tests/compatibility/surface.py check FILE    # prints each line of FILE that no longer holds

It imports Airflow, so give it an AIRFLOW_HOME and a TILTYARD_HOME that may be thrown away.
"""

import ast
import inspect
import re
import runpy
import sys
import tomllib
from contextlib import redirect_stdout
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from inspect import Parameter
from pathlib import Path

import tiltyard

CHECKOUT = Path(tiltyard.__file__).parents[2]


def listing():
    return [*(f"name {line}" for line in python_names()), *(f"program {name}" for name in programs()), *facts()]


def broken(lines):
    present, checks = set(facts()), {"name": name_problem, "program": program_problem}
    for line in lines:
        kind, _, rest = line.partition(" ")
        if problem := checks[kind](rest) if kind in checks else line not in present and "it is gone":
            yield f"{line}: {problem}"


def public_modules():
    """Those that the docs' page on Python lists."""
    return sorted(set(re.findall(r"`(tiltyard\.[\w.]+)`", (CHECKOUT / "docs" / "python.md").read_text())))


def programs():
    """Those that the docs show."""
    docs = "\n".join(page.read_text() for page in (CHECKOUT / "docs").glob("*.md"))
    return sorted(set(re.findall(r"python -m (tiltyard[\w.]*)", docs)))


def python_names():
    for module in public_modules():
        yield module
        for name in filter(is_public, defined_in(Path(find_spec(module).origin))):
            value = getattr(import_module(module), name)
            is_own = getattr(value, "__module__", None) == module
            yield f"{module}:{name}{arguments(value) if is_own else ''}"
            for member in filter(is_public, vars(value)) if is_own and inspect.isclass(value) else ():
                if member != "model_config":
                    yield f"{module}:{name}.{member}{arguments(getattr(value, member))}"


def is_public(name):
    return not name.startswith("_") and name != "log"


def defined_in(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from (name.id for target in targets for name in getattr(target, "elts", [target]))


def arguments(value):
    """As `(required, optional=0, *, keyword)`, or nothing for what is not called."""
    if not (inspect.isfunction(value) or inspect.ismethod(value) or inspect.isclass(value)):
        return ""
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # an exception, whose constructor is built in
        return ""
    bare = [
        Parameter(each.name, each.kind, default=each.empty if each.default is each.empty else 0) for each in parameters
    ]
    return str(inspect.Signature(bare))


def name_problem(entry):
    target, has_arguments, rest = entry.partition("(")
    module, _, path = target.partition(":")
    try:
        value = reduce(getattr, path.split(".") if path else [], import_module(module))
    except (ImportError, AttributeError) as error:
        return f"it is gone ({error})"
    return has_arguments and call_problem(inspect.signature(eval(f"lambda {rest[:-1]}: 0")), inspect.signature(value))


def call_problem(old, new):
    """The old calls at both extremes: every argument, by position where it could be, and the fewest, by name."""
    named = [each for each in old.parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    by_position = [each.name for each in named if each.kind is not each.KEYWORD_ONLY]
    by_name = {each.name: each.name for each in named if each.kind is each.KEYWORD_ONLY}
    required = [each for each in named if each.default is each.empty]
    try:
        bound = new.bind(*by_position, **by_name).arguments
        new.bind(
            *(each.name for each in required if each.kind is each.POSITIONAL_ONLY),
            **{each.name: 0 for each in required if each.kind is not each.POSITIONAL_ONLY},
        )
    except TypeError as error:
        return str(error)
    return next((f"{name} has moved" for name in by_position if bound.get(name) != name), None)


def program_problem(name):
    try:
        spec = find_spec(name)
        spec = find_spec(f"{name}.__main__") if spec.submodule_search_locations is not None else spec
        code = spec.loader.get_code(spec.name)
    except (ImportError, AttributeError) as error:
        return f"it is gone ({error})"
    return "__main__" not in code.co_consts and "it runs nothing"


def facts():
    return [*commands(), *routes(), *settings(), *dags(), *entry_points()]


def commands():
    from typer.main import get_command

    from tiltyard.cli.app import app

    def walk(command, words):
        yield f"command {words}"
        positions = [each for each in command.params if each.param_type_name == "argument"]
        yield from (f"command {words} argument {number} {each.name}" for number, each in enumerate(positions, 1))
        flags = (flag for each in command.params if each not in positions for flag in each.opts + each.secondary_opts)
        yield from (f"command {words} flag {flag}" for flag in flags)
        for name, inner in getattr(command, "commands", {}).items():
            yield from walk(inner, f"{words} {name}")

    return walk(get_command(app), "tiltyard")


def routes():
    from tiltyard.console.app import create_app as console
    from tiltyard.judges.service import create_app as judge
    from tiltyard.server.http.app import create_app as server
    from tiltyard.server.metrics import Metrics

    for name, app in {"console": console(None, None), "server": server(Metrics()), "judge": judge(None)}.items():
        for route in app.routes:
            for method in sorted(getattr(route, "methods", ["MOUNT"])):
                yield f"route {name} {method} {route.path}"


def settings():
    from tiltyard.settings import Settings

    return [f"setting {name}" for name in Settings.model_fields]


def dags():
    from tiltyard.submission.request import REQUEST_KEYS

    yield from (f"request {key}" for key in REQUEST_KEYS)
    for path in sorted((CHECKOUT / "dags").glob("*.py")):
        dag = runpy.run_path(str(path))["dag"]
        yield from (f"dag {dag.dag_id} task {task}" for task in dag.task_ids)
        yield from (f"dag {dag.dag_id} conf {key}" for key in dag.params)


def entry_points():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    for group, named in (project["entry-points"] | {"console_scripts": project["scripts"]}).items():
        yield from (f"entry-point {group} {name}" for name in named)


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):  # libraries log there as they are imported
        results = listing() if sys.argv[1] == "list" else list(broken(Path(sys.argv[2]).read_text().splitlines()))
    for result in results:
        print(result)
