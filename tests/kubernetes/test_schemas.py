"""The shipped files against the schemas of the programs that read them."""

import json

import pytest
import yaml
from jsonschema.validators import validator_for

from tests.kubernetes.conftest import FOLDER


def violations(schema_file, document):
    schema = json.loads(schema_file.read_text())
    return [f"{error.json_path}: {error.message}" for error in validator_for(schema)(schema).iter_errors(document)]


def merged(defaults, given):
    """As Helm lays a values file over the chart's own."""
    if not (isinstance(defaults, dict) and isinstance(given, dict)):
        return given
    return defaults | {key: merged(defaults.get(key), value) for key, value in given.items()}


def repeated_keys(node):
    if isinstance(node, yaml.SequenceNode):
        return [key for item in node.value for key in repeated_keys(item)]
    if not isinstance(node, yaml.MappingNode):
        return []
    keys = [key.value for key, _ in node.value]
    inner = [key for _, value in node.value for key in repeated_keys(value)]
    return [key for key in keys if key == "<<" or keys.count(key) > 1] + inner


@pytest.mark.parametrize("path", sorted(FOLDER.rglob("*.yaml")), ids=lambda path: path.name)
def test_no_key_is_merged_or_repeated(path):
    """Go's strict parsers refuse what PyYAML lets the last value win."""
    assert [key for document in yaml.compose_all(path.read_text()) for key in repeated_keys(document)] == []
    assert repeated_keys(yaml.compose("- &a {name: x}\n- {<<: *a, name: y}")) == ["<<"]


def test_eksctl_takes_the_cluster(shared_file, eks):
    schema = shared_file("schemas/eksctl.schema.json")
    assert violations(schema, eks) == []
    eks["managedNodeGroups"][0]["volumeSpeed"] = 1
    assert "volumeSpeed" in violations(schema, eks)[0]


def test_airflows_chart_takes_the_values(shared_file, values):
    schema = shared_file("schemas/airflow-chart-1.22.0.schema.json")
    defaults = yaml.safe_load(shared_file("schemas/airflow-chart-1.22.0.defaults.yaml").read_text())
    assert violations(schema, merged(defaults, values)) == []
    assert "argz" in violations(schema, merged(defaults, values | {"scheduler": {"argz": []}}))[0]
