import shutil
import sqlite3
import tomllib
from contextlib import closing
from datetime import date

import pytest

from tests.compatibility.test_releases import RELEASES
from tests.support import services
from tests.support.databases import on_sqlite
from tests.support.installation import Installation
from tests.support.yard import FakeServers
from tiltyard.admin import backup, copying
from tiltyard.admin.backup import back_up
from tiltyard.admin.restore import restore
from tiltyard.api_client.own_login import OwnLogin
from tiltyard.artifacts import checkpoint
from tiltyard.errors import InputError, TiltyardError
from tiltyard.pipeline.cleanup import collect
from tiltyard.pipeline.deployments.revive import mark_servers_stopped
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.records import battles, deployments, history, submissions, tables, traffic
from tiltyard.settings import Settings
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.feedback import Feedback

WEIGHTS = b"weights" * 100


def new_platform(home, credentials=None, **settings):
    settings |= {"reconcile_grace_seconds": 0, "memory_gb": 20, "folder_roots": ["/"]}
    platform = Platform(Settings(home=home, **settings), credentials)
    platform.servers = FakeServers()
    return platform


@pytest.fixture(params=["to-sqlite", "to-postgresql"])
def empty(request, tmp_path):
    if request.param == "to-sqlite":
        yield new_platform(tmp_path / "new")
        return
    with request.getfixturevalue("postgres_server").database() as url:
        platform = new_platform(tmp_path / "new", database_url=url)
        yield platform
        platform.db.engine.dispose()


def live(yard, **conf):
    """With a file in its artifact."""
    job = yard.live(**conf)
    store, artifact, path = (
        yard.platform.store,
        job.record().internal.plan.artifact,
        yard.platform.settings.home / "file",
    )
    path.write_bytes(WEIGHTS)
    checkpoint.seal(store, artifact, [checkpoint.add_file(store, artifact, path, "model.safetensors")], {})
    return job


def rows(platform):
    with platform.db.read() as db:
        return {
            table.name: db.execute(table.select().order_by(*table.primary_key)).all()
            for table in tables.metadata.sorted_tables
        }


def test_everything_comes_back_and_serves_without_a_death(yard, empty, tmp_path):
    first, second = live(yard), live(yard, quantization="none")
    pending = yard.admitted(quantization="q4")
    with yard.platform.db.write() as db:
        battles.add(db, [Battle(battle_id="b", left=first.submission_id, right=second.submission_id, winner="tie")])
        traffic.add_feedback(db, first.submission_id, "ann", Feedback(conversation_id="c", thumbs_up=True, text="Fun"))
        db.execute(tables.judge_checks.insert().values(judge="a/b", document={"pairs": 3}))
        db.execute(
            tables.daily_traffic.insert().values(
                submission_id=first.submission_id, day=date(2026, 5, 1), requests=2**32
            )
        )
    index = back_up(yard.platform, tmp_path / "saved")
    restored = restore(empty, tmp_path / "saved", take_over=True)

    assert (index.submissions, len(index.artifacts), restored.missing_artifacts) == (3, 2, [])
    assert empty.installation == yard.platform.installation
    mark_servers_stopped(yard.platform.db)  # as a restore does
    assert rows(yard.platform) == rows(empty)
    assert (
        checkpoint.fetch(empty.store, first.record().artifact, tmp_path) / "model.safetensors"
    ).read_bytes() == WEIGHTS

    Reconciler(empty, lambda run: False).repair()
    with empty.db.write() as db:
        for job in (first, second):
            record = submissions.get(db, job.submission_id)
            assert record.is_live and record.endpoint and deployments.get(db, record.deployment_id).deaths == []
        assert submissions.get(db, pending.submission_id).status == "failed"
        assert battles.add(db, [Battle(battle_id="c", left=first.submission_id, right=second.submission_id)]) == 1
    yard.platform = empty
    assert yard.live().submission_id.endswith("_v4")


def test_a_write_during_the_snapshot_goes_through_and_is_left_out(yard, tmp_path, monkeypatch):
    job, make_tables = live(yard), copying.upgrade
    before = rows(yard.platform)

    def write_then_copy(*arguments):
        with yard.platform.db.write() as db:
            history.add_log(db, job.submission_id, "INFO", "late")
        make_tables(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(copying, "upgrade", write_then_copy)
        back_up(yard.platform, tmp_path / "saved")
    restore(restored := new_platform(tmp_path / "new"), tmp_path / "saved")
    assert rows(restored)["log_items"] == before["log_items"] != rows(yard.platform)["log_items"]


@on_sqlite
def test_a_teardown_during_the_copy_leaves_no_record_without_its_artifact(yard, tmp_path, monkeypatch):
    doomed, kept, read_manifest = live(yard), live(yard, quantization="none"), backup.read_manifest

    def tear_down_then_copy(*arguments):
        if doomed.record().is_live:
            for action in ("deactivate", "teardown"):
                yard.act(doomed, action)
            collect(yard.platform, doomed.submission_id)
        return read_manifest(*arguments)

    monkeypatch.setattr(backup, "read_manifest", tear_down_then_copy)
    assert back_up(yard.platform, tmp_path / "saved").artifacts == [kept.record().artifact]
    restored = new_platform(tmp_path / "new")
    assert restore(restored, tmp_path / "saved").missing_artifacts == []
    with restored.db.read() as db:
        assert submissions.get(db, doomed.submission_id).status == "torndown"


def test_older_records_are_saved_as_they_are_and_migrated_on_restore(database_url, empty, tmp_path):
    platform = new_platform(tmp_path, database_url=database_url)
    released = shutil.copyfile(RELEASES / "0.1.0" / "backup" / "records.db", tmp_path / "released.db")
    with copying.records_file(released) as source:
        copying.snapshot(source, platform.db)
    index = back_up(platform, tmp_path / "saved")
    assert index.schema_revision == "0005" and index.missing_artifacts and not platform.db.is_migrated()
    platform.db.engine.dispose()
    restore(empty, tmp_path / "saved")
    assert empty.db.is_migrated() and len(rows(empty)["submissions"]) == index.submissions > 0


@on_sqlite
def test_a_shared_deployment_comes_back_with_its_variants_adapter_and_replicas(yard, empty, tmp_path, tiny_adapter):
    jobs = [yard.live(), yard.live(model_repo=str(tiny_adapter))]
    yard.act(jobs[0], "scale", replicas=2)
    name, adapter = jobs[0].record().deployment_id, jobs[1].record().internal.plan.adapter_artifact
    assert adapter in back_up(yard.platform, tmp_path / "saved").artifacts
    restore(empty, tmp_path / "saved")
    Reconciler(empty, lambda run: False).repair()
    assert empty.servers.variants(name) == {job.submission_id for job in jobs}
    assert empty.servers.state(name).replicas == 2 and checkpoint.read_manifest(empty.store, adapter)


@on_sqlite
def test_a_merged_adapter_comes_back_from_its_own_artifact(yard, empty, tmp_path, tiny_dora):
    record = yard.live(model_repo=str(tiny_dora)).record()
    assert back_up(yard.platform, tmp_path / "saved").artifacts == [record.artifact]
    restore(empty, tmp_path / "saved")
    Reconciler(empty, lambda run: False).repair()
    assert empty.servers.specs[record.deployment_id].artifact == record.artifact


@on_sqlite
def test_a_failed_backup_leaves_nothing_and_the_records_can_be_saved_alone(yard, tmp_path):
    artifact = live(yard).record().artifact
    yard.platform.store.write(f"{artifact}/model.safetensors", b"rot")
    (folder := tmp_path / "backups").mkdir()
    with pytest.raises(TiltyardError, match="fails its checksum"):
        back_up(yard.platform, folder / "saved")
    assert list(folder.iterdir()) == []
    assert back_up(yard.platform, folder / "saved", with_artifacts=False).artifacts == []
    assert restore(new_platform(tmp_path / "new"), folder / "saved").missing_artifacts == [artifact]


@on_sqlite
@pytest.mark.parametrize("name", ["backup.json", "records.db", "model.safetensors", checkpoint.MANIFEST])
def test_a_damaged_backup_is_refused_whole(yard, tmp_path, name):
    live(yard)
    back_up(yard.platform, tmp_path / "saved")
    next((tmp_path / "saved").rglob(name)).write_bytes(b"rot")
    with pytest.raises(InputError, match="damaged"):
        restore(new_platform(tmp_path / "new"), tmp_path / "saved")
    assert not (tmp_path / "new" / "artifacts").exists()


@on_sqlite
def test_records_of_a_newer_release_are_refused(yard, tmp_path):
    with closing(sqlite3.connect(yard.platform.db.url.database)) as db, db:
        db.execute("UPDATE tiltyard_version SET version_num = '9999'")
    with pytest.raises(TiltyardError, match="newer Tiltyard"):
        back_up(yard.platform, tmp_path / "saved")


@on_sqlite
def test_settings_travel_without_their_secrets(yard, tmp_path):
    harmless = 'keep_top = 3\nmeasure_in_turns = false\n[gpu_pools."a.b"]\nnames = ["é\\n", 1.5]\n'
    (tmp_path / "tiltyard.toml").write_text(
        '# was hunter2\ndatabase_url = "postgresql://u:hunter2@db/x"\ntoken = "hunter2"\n'
        f'family_friendly_judge_url = "http://u:hunter2@judge"\n{harmless}[notifier_arguments]\nkey = "hunter2"\n'
        '[providers.acme]\nbase_url = "https://acme.example/v1?key=hunter2"\n'
    )
    assert len(back_up(yard.platform, tmp_path / "saved").omitted_settings) == 5
    assert tomllib.loads((tmp_path / "saved" / "tiltyard.toml").read_text()) == tomllib.loads(harmless)
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "saved").iterdir())


@on_sqlite
def test_artifacts_move_to_s3_and_back(yard, tmp_path, monkeypatch):
    artifact = live(yard).record().artifact
    back_up(yard.platform, tmp_path / "first")
    with services.seaweedfs(tmp_path / "s3") as s3:
        credentials = OwnLogin()
        monkeypatch.setattr(credentials, "s3_client", s3.client)
        on_s3 = new_platform(tmp_path / "new", credentials, artifact_store="s3://artifacts/team")
        restore(on_s3, tmp_path / "first")
        back_up(on_s3, tmp_path / "records", with_artifacts=False)
        copy = new_platform(tmp_path / "copy", credentials, artifact_store="s3://artifacts/team")
        restore(copy, tmp_path / "records")
        assert back_up(copy, tmp_path / "second").artifacts == [artifact]
    assert (tmp_path / "second" / "artifacts" / artifact / "model.safetensors").read_bytes() == WEIGHTS


@on_sqlite
def test_the_commands_overwrite_nothing(yard, tmp_path, tmp_path_factory):
    job, saved = live(yard), tmp_path_factory.mktemp("backups") / "a backup?"
    old, new = Installation(tmp_path), Installation(tmp_path / "new")
    assert "no records" in new("backup", saved, code=2)["error"]
    assert "outside it" in old("backup", tmp_path / "saved", code=2)["error"]
    assert old("backup", saved)["artifacts"] == [job.record().artifact]
    assert "never overwrites" in old("backup", saved, code=2)["error"]
    assert "empty database" in old("restore", saved, code=2)["error"]
    assert new("restore", saved)["submissions"] == 1
    assert new("show", job.submission_id)["status"] == "deployed"
