import json
import re
from pathlib import Path

import pytest

from tiltyard.errors import InputError
from tiltyard.pipeline.deployments.specs import server_spec
from tiltyard.records import deployments
from tiltyard.settings import PRESETS, REMOVED_SETTINGS, Settings, load_settings


@pytest.fixture
def settings_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TILTYARD_HOME", str(tmp_path))
    return tmp_path / "tiltyard.toml"


def test_variables_win_over_the_file_and_the_file_over_the_preset(settings_file, monkeypatch):
    settings_file.write_text('preset = "cluster"\nport = 1\nprofile_samples = 7\n', encoding="utf-8-sig")
    monkeypatch.setenv("TILTYARD_PORT", "2")
    settings = load_settings()
    assert (settings.port, settings.profile_samples, settings.stress_slow_seconds) == (2, 7, 4)
    assert settings.home == settings_file.parent


@pytest.mark.parametrize("text", ["a,b", "a, b", '["a", "b"]'])
def test_lists_in_variables(settings_file, monkeypatch, text):
    monkeypatch.setenv("TILTYARD_OPERATORS", text)
    assert load_settings().operators == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("prot = 1", "did you mean 'port'"), ("port = 0", "port: should be at least"), ("port =", "tiltyard.toml")],
)
def test_bad_settings_are_explained(settings_file, text, message):
    settings_file.write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings()


def test_a_removed_setting_is_named_once_and_the_rest_is_read(settings_file, monkeypatch, caplog):
    settings_file.write_text("keep_top = 3\n" + "".join(f"{name} = 1\n" for name in REMOVED_SETTINGS))
    monkeypatch.setenv("tiltyard_battle_round", "1")
    assert load_settings() == load_settings() == Settings(home=settings_file.parent, keep_top=3)
    assert [message.split()[2] for message in caplog.messages if str(settings_file) in message] == [*REMOVED_SETTINGS]
    assert sum("Unset TILTYARD_BATTLE_ROUND" in message for message in caplog.messages) == 1


@pytest.mark.parametrize(("preset", "expected"), [("local", (8, 4)), ("cluster", (100, 8))])
def test_the_sizes_that_follow_from_a_preset(preset, expected):
    settings = Settings(preset=preset)
    assert (settings.battles_per_round, settings.scoring_concurrency) == expected


@pytest.mark.parametrize(
    ("runtime", "engine", "queue"),
    [("process", "transformers", 32), ("process", "vllm", 256), ("kubernetes", "transformers", 256)],
)
def test_a_servers_queue_follows_from_where_it_runs(yard, runtime, engine, queue):
    yard.configure(engine=engine)
    yard.live()
    with yard.platform.db.read() as db:
        [deployment] = deployments.find(db)
    yard.configure(runtime=runtime)
    assert server_spec(yard.platform, deployment).tuning.queue == queue


def test_the_page_gives_every_setting_with_its_defaults_and_description():
    page = (Path(__file__).parents[1] / "docs" / "settings.md").read_text()
    rows = dict(re.findall(r"^\| `(\w+)` (\|.*)", page, flags=re.MULTILINE))
    assert list(rows) == [*Settings.model_fields, *REMOVED_SETTINGS]
    for name, field in Settings.model_fields.items():
        default, *cluster, meaning = (cell.strip(" `") for cell in rows[name].split("|")[1:-1])
        assert meaning == field.description.strip(".`"), name
        assert "".join(cluster) == (written(PRESETS["cluster"][name]) if name in PRESETS["cluster"] else ""), name
        if name not in ("gateway_safe_text", "family_friendly_policy"):  # too long for a cell
            assert default == ("" if field.default in (None, [], {}) else written(field.default)), name


def written(value):
    return str(value) if isinstance(value, str | Path) else json.dumps(value)
