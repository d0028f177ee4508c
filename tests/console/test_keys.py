"""A key's rate limit, guard and models, through the API and the command."""

import pytest
from typer.testing import CliRunner

from tests.admin.test_backup import new_platform
from tests.support.databases import on_sqlite
from tests.support.gateways import move_alias
from tiltyard.admin.backup import back_up
from tiltyard.admin.copying import tables_in
from tiltyard.admin.restore import restore
from tiltyard.api_client.local import LocalApi
from tiltyard.cli.app import app
from tiltyard.errors import InputError
from tiltyard.records.database import upgrade
from tiltyard.records.gateway import keys
from tiltyard.submission.runs import now

HELD = {"guard": True, "models": ["production", "arena"]}


@pytest.fixture
def api(yard):
    return LocalApi(yard.platform.settings, lambda platform: pytest.fail("the platform was started"))


def limits(key):
    return key.rate_limit, key.guard, key.models


def test_a_change_keeps_the_secret_and_whatever_it_leaves_out(yard, api):
    secret = api.create_key("app", **HELD).key
    assert limits(api.update_key("app", rate_limit=3)) == (3, True, HELD["models"])
    assert limits(api.update_key("app", rate_limit=4, guard=None, models=None)) == (4, True, HELD["models"])
    assert limits(api.update_key("app", models=[" arena "])) == (4, True, ["arena"])
    assert limits(api.update_key("app", guard=False)) == (4, False, ["arena"])
    assert limits(api.update_key("app", any_model=True)) == (4, False, None)
    with yard.platform.db.read() as db:
        assert list(keys.valid_by_hash(db)) == [keys.hash_of(secret)]


def test_a_new_secret_keeps_the_guard_and_the_models_unless_others_are_given(api):
    def replaced(**given):
        api.revoke_key("app")
        made = api.create_key("app", **given)
        assert limits(*api.list_keys()) == (50, made.guard, made.models)
        return {"guard": made.guard, "models": made.models}

    api.create_key("app", **HELD)
    assert replaced() == HELD
    assert replaced(models=["arena"]) == {"guard": True, "models": ["arena"]}
    assert replaced(guard=False, any_model=True) == {"guard": False, "models": None}


@on_sqlite
def test_bad_limits_are_refused_in_words_and_change_nothing(yard, api):
    live, gone = yard.live(model_name="Baker").submission_id, yard.live()
    yard.act(gone, "teardown")
    api.create_key("app", **HELD)
    for given, message in [
        ({"rate_limit": 0}, "rate_limit: should be at least 0.001"),
        ({"models": []}, "models: name at least one"),
        ({"models": [" "]}, "models: name at least one"),
        ({"models": ["arena", ""]}, "a name is blank"),
        ({"models": ["arena", " arena"]}, "'arena' is given twice"),
        ({"models": [f"m{number}" for number in range(101)]}, "at most 100 names, not 101"),
        ({"models": "arena"}, "models: should be a valid list"),
        ({"models": ["arena"], "any_model": True}, "not both"),
        ({"models": ["Prodution"]}, "unknown alias or submission 'Prodution'; did you mean 'production'"),
        ({"models": [f"{live}1"]}, f"did you mean '{live}'"),
        ({"models": ["\0" * 9999]}, "unknown alias or submission '.{,80}'$"),
        ({"models": ["Baker"]}, f"cannot ask for the model name 'Baker'; use an id, such as {live}"),
        ({"models": [gone.submission_id]}, "torndown, so it will never answer"),
    ]:
        for call, name in ((api.create_key, "other"), (api.update_key, "app")):
            with pytest.raises(InputError, match=message):
                call(name, guard=False, **given)
    with pytest.raises(InputError, match="nothing to change"):
        api.update_key("app", models=None)
    with pytest.raises(InputError, match="did you mean 'app'"):
        api.update_key("apps", guard=False)
    api.revoke_key("app")
    with pytest.raises(InputError, match="is revoked"):
        api.update_key("app", guard=False)
    assert limits(*api.list_keys()) == (50, True, HELD["models"])


@on_sqlite
def test_a_name_that_has_gone_does_not_stop_a_change(yard, api):
    live = yard.live().submission_id
    move_alias(yard, "promote", live, alias="kids")
    api.create_key("app", models=["kids"])
    move_alias(yard, "unalias", alias="kids")
    assert api.update_key("app", models=["kids", live]).models == ["kids", live]
    with pytest.raises(InputError, match="unknown alias or submission 'kids'"):
        api.create_key("other", models=["kids"])


@on_sqlite
def test_a_guard_needs_a_judge_that_the_gateway_can_reach(yard, console):
    yard.configure(family_friendly_judge_kind="guard", family_friendly_judge="llama-guard")
    admin = console.client("admin")
    admin.post("api/keys", json={"name": "app"}).raise_for_status()
    for path, body in (("keys", {"name": "other"}), ("keys/app/limit", {})):
        assert "cannot reach the judge" in admin.post(f"api/{path}", json=body | {"guard": True}).json()["error"]
    assert [key["guard"] for key in admin.get("api/keys").json()] == [False]


def test_a_backup_keeps_the_guard_and_the_models(yard, api, tmp_path):
    api.create_key("held", **HELD)
    api.create_key("open")
    back_up(yard.platform, tmp_path / "saved")
    restore(copy := new_platform(tmp_path / "copy"), tmp_path / "saved")
    with copy.db.read() as db:
        assert [limits(key) for key in keys.find(db)] == [(50, True, HELD["models"]), (50, False, None)]


def test_a_key_of_an_older_backup_has_no_guard_and_any_model(tmp_path):
    old = new_platform(tmp_path)
    with old.db.write() as db:
        upgrade(db, "0025")
        row = {"name": "app", "secret_hash": "h", "rate_limit": 7, "created_by": "admin", "created_at": now()}
        db.execute(next(table for table in tables_in(db) if table.name == "gateway_keys").insert().values(row))
    back_up(old, tmp_path / "saved")
    restore(copy := new_platform(tmp_path / "copy"), tmp_path / "saved")
    with copy.db.read() as db:
        assert limits(keys.valid_by_hash(db)["h"]) == (7, False, None)


@on_sqlite
def test_the_command_says_what_a_key_may_do(api, monkeypatch):
    def run(*words):
        return CliRunner().invoke(app, ["keys", *words], catch_exceptions=False)

    monkeypatch.setattr("tiltyard.cli.commands.gateway.connect", lambda: api)
    monkeypatch.setattr("tiltyard.cli.output.wants_json", False)
    held = "The key app is guarded, and may ask only for production, arena."
    made = run("create", "app", "--guard", "--models", "production, arena")
    assert made.stdout.startswith("ty-") and len(made.stdout.split()) == 1 and held in made.stderr
    assert run("update", "app", "--rate-limit", "2").stdout == f"{held} It may send 2 requests a second.\n"
    assert held in run("list").stdout
    run("revoke", "app")
    assert held in run("create", "app").stderr
    assert "has no guard, and may ask for any model" in run("update", "app", "--no-guard", "--any-model").stdout
    assert "only for arena, production." in run("update", "app", "--models", "arena", "--models", "production").stdout
    with pytest.raises(InputError, match="name at least one"):
        run("update", "app", "--models", "")
