"""What Airflow's roles and the `operators` setting allow together, at the API and in the tasks."""

import shutil

import pytest

from tests.support import tiny_models
from tests.support.databases import on_sqlite
from tiltyard.errors import InputError
from tiltyard.pipeline.platform import Credentials
from tiltyard.records import battles
from tiltyard.settings import Settings
from tiltyard.submission.messages import Conversation
from tiltyard.submission.votes.battle import Battle

pytestmark = on_sqlite

FOR_OPERATORS = [
    ("GET", "keys", None),
    ("POST", "keys", {"name": "app"}),
    ("POST", "keys/app/limit", {"rate_limit": 1}),
    ("POST", "keys/app/revoke", None),
    ("GET", "completions", None),
    ("POST", "forget", {"user": "ann"}),
    ("GET", "preferences", None),
    ("GET", "preferences?format=kto", None),
    ("POST", "battles/import", None),
    ("GET", "battles/set-aside", None),
    ("POST", "battles/set-aside", {"key": "app"}),
    ("POST", "battles/reinstate", {"key": "app"}),
    ("POST", "sweep", {}),
    ("POST", "datasets/import?name=faq", None),
    ("POST", "datasets/sample", {"name": "live", "alias": "production"}),
    ("POST", "datasets/faq/remove", None),
    ("POST", "judges/train", None),
    ("POST", "judges/train/import", None),
    ("POST", "judges/use", {"name": "learned"}),
]


def test_a_viewer_who_is_still_named_in_operators_is_a_viewer(console, yard):
    yard.configure(operators=["admin", "viewer"])
    viewer, admin = console.client("viewer"), console.client("admin")
    answers = {(verb, path): viewer.request(verb, f"api/{path}", json=body) for verb, path, body in FOR_OPERATORS}
    assert [route for route, answer in answers.items() if answer.status_code != 403] == []
    assert viewer.get("api/me").json() == {"name": "viewer", "may_submit": False, "is_operator": False}

    admin.post("api/keys", json={"name": "secret-app"}).raise_for_status()
    sides = {"left": yard.live().submission_id, "right": yard.live().submission_id}
    texts = {"conversation": Conversation(memory="m"), "left_reply": "private words", "right_reply": "others"}
    with yard.platform.db.write() as db:
        battles.add(db, [Battle(battle_id="b", winner="left", key_name="secret-app", **sides, **texts)])
    for page, text in (("api/preferences", "private words"), ("battles", "private words"), ("keys", "secret-app")):
        assert text in admin.get(page).text and text not in viewer.get(page).text


class Bucket(Credentials):
    def s3_client(self):
        raise InputError("S3 was asked")


def test_by_default_only_an_operator_may_name_a_folder_or_a_bucket(console, yard):
    yard.configure(folder_roots=Settings().folder_roots)
    yard.platform.credentials = Bucket()
    for repo in (str(yard.model), "/absent", "s3://payroll/2026"):
        for route in ("check", "forecast"):
            problems = console.client("owner").post(f"api/{route}", json={"model_repo": repo}).json()["problems"]
            assert problems[0].startswith(f"Models are not accepted from {repo}.")
        with pytest.raises(InputError, match="not accepted"):
            yard.admitted(model_repo=repo)
    assert yard.admitted("admin").record().revision
    with pytest.raises(InputError, match="S3 was asked"):
        yard.admitted("admin", model_repo="s3://payroll/2026")


@pytest.mark.parametrize(
    ("repo", "outcome"),
    [
        ("s3://models/team/ck8", "S3 was asked"),
        ("s3://models/team", "S3 was asked"),
        ("s3://models/team-secrets/ck8", "not accepted"),
        ("s3://models", "not accepted"),
        ("s3://models-old/team/ck8", "not accepted"),
    ],
)
def test_a_listed_prefix_opens_what_is_below_it(yard, monkeypatch, repo, outcome):
    monkeypatch.setenv("TILTYARD_FOLDER_ROOTS", "/,s3://models/team/")
    yard.configure(folder_roots=Settings().folder_roots)
    yard.platform.credentials = Bucket()
    with pytest.raises(InputError, match=outcome):
        yard.admitted(model_repo=repo)


def test_a_base_and_a_reward_model_obey_the_roots_unless_the_operator_chose_them(yard, tmp_path, tiny_reward):
    own = shutil.copytree(yard.model, tmp_path / "open" / "model")
    adapter = tiny_models.adapter(tmp_path / "open" / "adapter", yard.model)
    yard.configure(folder_roots=[tmp_path / "open"])
    for conf in ({"model_repo": str(adapter)}, {"model_repo": str(own), "reward_repo": str(tiny_reward)}):
        with pytest.raises(InputError, match="not accepted"):
            yard.admitted(**conf)
    yard.configure(request_defaults={"reward_repo": str(tiny_reward)})
    assert yard.admitted(model_repo=str(own)).record().resolved_reward_model.startswith(str(tiny_reward))


def test_on_kubernetes_an_operators_folder_must_be_one_that_pods_have(console, yard, tiny_dora):
    yard.configure(runtime="kubernetes", folder_roots=[])
    problems = console.client("admin").post("api/check", json={"model_repo": str(yard.model)}).json()["problems"]
    assert problems[0].startswith("pods cannot read the folder")
    problems = console.client("admin").post("api/check", json={"model_repo": str(tiny_dora)}).json()["problems"]
    assert problems[1].startswith(f"pods cannot read the folder {tiny_dora}")


def test_an_owner_cannot_undo_an_operators_hold(console, yard):
    tested, rival, kept = yard.live(), yard.live(), yard.live()
    yard.act(tested, "protect", "admin", test="heat", rivals=[rival.submission_id], battles=9)
    yard.act(kept, "protect", "admin")
    owner = console.client("owner")
    for conf in ({"submission_id": tested.submission_id, "test": "heat"}, {"submission_id": kept.submission_id}):
        assert owner.post("api/lifecycle", json=conf | {"action": "unprotect"}).status_code == 403
    assert "Stop the test" not in owner.get("ab-test?name=heat").text
    with pytest.raises(InputError, match="only an operator may end an operator's protection"):
        yard.act(kept, "unprotect")
    assert yard.act(kept, "unprotect", "admin").record().status == "deployed"
