from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import sqlalchemy as sa

from tests.support.databases import on_sqlite
from tests.support.datasets import as_lines, asking
from tests.support.learned import add_version, head_for, planted_labels, write_pairs
from tests.support.waiting import until
from tiltyard.admin.backup import back_up
from tiltyard.admin.restore import restore
from tiltyard.arena.preference_files import read_preferences
from tiltyard.arena.vote_files import read_votes
from tiltyard.artifacts.checkpoint import MANIFEST, read_manifest
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.judges.learned.spec import TrainResult, TrainSpec
from tiltyard.judges.learned.stored import read_head
from tiltyard.judges.learned.train import train
from tiltyard.pipeline import app_users
from tiltyard.pipeline.app_users import AppUser
from tiltyard.pipeline.learning import training
from tiltyard.pipeline.learning.run_files import RunFiles
from tiltyard.pipeline.learning.training import Train, pairs_of
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.judge import PUBLISHED_JUDGE, judge_for, load_battle_judge, pinned_judge
from tiltyard.pipeline.ranking.sweep import Sweep
from tiltyard.pipeline.ranking.vote_import import import_votes
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records import battles, features, judges, tables, transcripts
from tiltyard.settings import Settings
from tiltyard.submission.messages import Conversation
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.judge_names import learned_artifact
from tiltyard.submission.votes.learning import JudgeReport


@pytest.fixture
def cast(yard, tiny_model):
    """Stores simulated votes, each by a voter of its own."""
    yard.configure(learned_judge_base=str(tiny_model))
    left, right = (yard.live().submission_id for _ in range(2))

    def cast(labels):
        votes = [
            Battle(
                battle_id=each.id,
                left=left,
                right=right,
                winner="left",
                voter=f"voter-of-{each.id}",
                conversation=each.conversation,
                left_reply=each.chosen,
                right_reply=each.rejected,
            )
            for each in labels
        ]
        with yard.platform.db.append() as db:
            battles.add(db, votes)

    return cast


def prepared(yard, pairs=None):
    run = yard.run("train_judge", {"uploaded_pairs": bool(pairs)}, "admin")
    if pairs:
        RunFiles.begin(yard.platform.store, run).save_pairs(pairs)
    step = Train(yard.platform, run)
    assert step.prepare()
    return step, TrainSpec.model_validate_json(yard.platform.store.read(f"{step.prefix}/spec.json"))


def trained(yard, pairs=None):
    step, spec = prepared(yard, pairs)
    step.accept(train(spec, None).model_dump(mode="json"))
    assert not step.prepare(), "a second try has nothing to do"
    training.clean_up(yard.platform, step.run)
    return training.report(yard.platform, step.run)


def cached(yard, of_file=False):
    with yard.platform.db.read() as db:
        return set(features.read(db, of_file=of_file))


def as_file(labels, path):
    return pairs_of(read_preferences(write_pairs(labels, path)))


def test_an_accepted_version_judges_and_can_be_pinned_gone_back_to_and_restored(yard, cast, tmp_path):
    platform = yard.platform
    with platform.db.read() as db:
        assert judge_for(db, platform.settings) == PUBLISHED_JUDGE
    cast(planted_labels(100))
    first = trained(yard)
    cast(planted_labels(100, start=100))
    _, spec = prepared(yard)
    assert spec.seen == spec.features.keys() == {label.id for label in planted_labels(100)}
    second = trained(yard)
    assert (first.accepted, first.pairs, second.accepted, second.pairs) == (True, 100, True, 200)
    assert read_manifest(platform.store, learned_artifact(first.name)).details["report"]["pairs"] == 100

    [unseen] = planted_labels(1, start=999)
    judge = load_battle_judge(platform)
    assert (judge.name, judge.prefer(unseen.conversation, unseen.rejected, unseen.chosen)) == (second.name, "right")
    with platform.db.write() as db:
        assert [len(judges.taught(db, each.name)) for each in (first, second)] == [100, 200]
        assert pinned_judge(db, platform.settings) == "", "the arena fights only before a judge that is set"
        assert judge_for(db, platform.settings.model_copy(update={"battle_judge": first.name})) == first.name
        judges.use(db, first.name)
        assert judge_for(db, platform.settings, "learned") == first.name

    back_up(platform, tmp_path / "backup", with_artifacts=False)
    platform.store.delete("judges")
    (home := tmp_path / "restored").mkdir()
    assert not any(
        name.startswith("judges")
        for name in restore(Platform(Settings(home=home)), tmp_path / "backup").missing_artifacts
    )
    assert load_battle_judge(Platform(Settings(home=home))).name == first.name


@on_sqlite
def test_a_refused_version_is_listed_and_never_used(yard, cast):
    cast(planted_labels(5))
    version = trained(yard)
    assert (version.accepted, version.in_use, version.votes_needed > 0) == (False, False, True)
    assert not list(yard.platform.store.files("judges")) and not list(yard.platform.store.files("steps"))
    with yard.platform.db.write() as db:
        assert not judges.taught(db, version.name)
        with pytest.raises(InputError, match="was not accepted"):
            judges.use(db, version.name)
        with pytest.raises(InputError, match=r"no learned judge has been accepted.*--judge people"):
            judge_for(db, yard.platform.settings, "learned")
    with pytest.raises(Forbidden):
        Train(yard.platform, yard.run("train_judge", {}))


@on_sqlite
def test_a_files_pairs_are_cached_and_do_not_vouch_when_they_are_also_stored_votes(yard, cast, tmp_path):
    cast(planted_labels(10, start=95))
    version = trained(yard, as_file(planted_labels(100), tmp_path / "pairs.jsonl"))
    with yard.platform.db.read() as db:
        assert judges.taught(db, version.name) == {f"vote-{number}" for number in range(95, 100)}
    _, spec = prepared(yard, as_file(planted_labels(110)[::-1], tmp_path / "more.jsonl"))
    assert len(spec.labels) == 110 and len(spec.seen) == len(spec.features) == 100


@on_sqlite
def test_votes_that_are_imported_after_a_training_on_their_file_do_not_vouch_either(yard, tiny_model, tmp_path):
    left, right = (yard.live().submission_id for _ in range(2))
    vote = {"left": left, "right": right, "winner": "left", "left_reply": "Yes ", "right_reply": "No"}
    rows = [vote | {"battle_id": name, "conversation": asking(f"Is it {name}?")} for name in "abc"]
    (file := tmp_path / "votes.jsonl").write_text(as_lines(rows[:2]))
    step, _ = prepared(yard, pairs_of(read_preferences(file)))
    report = JudgeReport(accepted=True, pairs=2, reasons=[])
    step.accept(TrainResult(report=report, head=head_for(tiny_model)).model_dump())
    file.write_text(as_lines(rows))
    assert import_votes(yard.platform, read_votes(file)) == 3
    with yard.platform.db.read() as db:
        assert judges.taught(db, judges.in_use(db)) == {"a", "b"}


def test_a_files_ties_are_left_out_and_its_voters_capped():
    def vote(voter, winner, number):
        texts = {
            "conversation": Conversation.asking(f"Question {number}?"),
            "left_reply": "left",
            "right_reply": "right",
        }
        return Battle(battle_id=f"{voter}-{number}", left="a", right="b", winner=winner, voter=voter, **texts)

    pairs = pairs_of(
        [*(vote("busy", "right", number) for number in range(20)), vote("rare", "left", 0), vote("rare", "tie", 1)]
    )
    assert [(each.chosen, each.weight) for each in pairs] == [("right", 0.5)] * 20 + [("left", 1)]


def test_features_expire_and_are_forgotten_with_their_texts(yard, cast, tmp_path):
    cast(planted_labels(60))
    trained(yard)
    trained(yard, as_file(planted_labels(60), tmp_path / "export.jsonl"))
    assert len(cached(yard)) == len(cached(yard, of_file=True)) == 60
    app_users.forget(yard.platform, AppUser(user="voter-of-vote-7"))
    assert cached(yard) == {f"vote-{number}" for number in range(60) if number != 7}
    assert not cached(yard, of_file=True), "a file may be an export of their votes"

    app_users.expire_texts(yard.platform)
    assert len(cached(yard)) == 59
    with yard.platform.db.write() as db:
        db.execute(sa.update(tables.features).values(timestamp=now() - timedelta(days=31)))
    app_users.expire_texts(yard.platform)
    assert not cached(yard)


@on_sqlite
def test_someone_forgotten_during_a_training_is_taken_out_of_it(yard, cast):
    cast(planted_labels(60))
    step, spec = prepared(yard)
    app_users.forget(yard.platform, AppUser(user="a stranger"))
    assert yard.platform.store.read(f"{step.prefix}/spec.json")
    app_users.forget(yard.platform, AppUser(user="voter-of-vote-7"))
    assert not list(yard.platform.store.files(step.prefix))
    with pytest.raises(TransientError, match="forgotten"):
        step.require_wanted()  # which stops the program
    with pytest.raises(TransientError, match="forgotten"):
        step.accept(train(spec, None).model_dump(mode="json"))
    assert trained(yard).pairs == 59


@on_sqlite
@pytest.mark.parametrize("obstacle", ["a reader", "the store"])
def test_a_forget_that_fails_part_way_still_reaches_a_training(yard, cast, monkeypatch, obstacle):
    def is_down(prefix):
        raise TransientError("S3 is down")

    cast(planted_labels(1))
    step, _ = prepared(yard)
    with monkeypatch.context() as patch, pytest.raises(TransientError, match="gone from the records, but"):
        if obstacle == "a reader":
            patch.setattr(yard.platform.db, "empty_log", lambda seconds: False)
        else:
            patch.setattr(yard.platform.store, "files", is_down)
        app_users.forget(yard.platform, AppUser(user="voter-of-vote-0"))
    if obstacle == "the store":
        app_users.expire_texts(yard.platform)
    assert not list(yard.platform.store.files(step.prefix))


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_forget_waits_for_features_that_are_being_saved(yard):
    def has_to_wait():
        with yard.platform.db.read() as db:
            return db.exec_driver_sql("SELECT count(*) FROM pg_locks WHERE NOT granted").scalar()

    with ThreadPoolExecutor(1) as pool:
        with (worker := Platform(yard.platform.settings)).db.write() as db:
            features.replace(db, [features.Cached("vote", transcripts.person("ann"), now(), "read")], of_file=False)
            forgetting = pool.submit(app_users.forget, yard.platform, AppUser(user="ann"))
            until(lambda: forgetting.done() or has_to_wait())
        forgetting.result(60)
    worker.db.engine.dispose()
    assert not cached(yard)


@on_sqlite
def test_half_a_surrogate_pair_in_a_reply_does_not_stop_a_training(yard, cast):
    cast([planted_labels(1)[0].model_copy(update={"chosen": "Cut at \ud83d"})])
    assert [label.chosen for label in prepared(yard)[1].labels] == ["Cut at ?"]


@on_sqlite
@pytest.mark.parametrize(
    ("file", "content"), [("head.json", None), ("head.json", "{}"), (MANIFEST, "{"), (MANIFEST, None)]
)
def test_a_lost_judge_is_named_and_stops_no_backup_restore_or_training(yard, tiny_model, tmp_path, file, content):
    lost = add_version(platform := yard.platform, tiny_model, 1)
    path = platform.store.local_folder(artifact := learned_artifact(lost)) / file
    path.write_text(content) if content else path.unlink()
    with pytest.raises(TiltyardError, match=f"{lost} cannot be read.*judges train"):
        load_battle_judge(platform)
    assert prepared(yard)[1].incumbent is None

    assert back_up(platform, tmp_path / "backup").missing_artifacts == [artifact]
    copy = Platform(Settings(home=tmp_path / "restored", artifact_store=platform.settings.store_url))
    assert restore(copy, tmp_path / "backup").missing_artifacts == [artifact]


@on_sqlite
def test_a_judge_that_a_backup_could_not_reach_is_taken_from_the_originals_store(yard, tiny_model, tmp_path):
    name, store = add_version(platform := yard.platform, tiny_model, 1), platform.store
    platform.store = platform.store_of("elsewhere")
    assert back_up(platform, tmp_path / "backup", with_artifacts=False).missing_artifacts
    settings = Settings(home=tmp_path / "restored", artifact_store=platform.settings.store_url)
    assert not restore(Platform(settings), tmp_path / "backup").missing_artifacts
    assert read_head(Platform(settings).store, name) == read_head(store, name)


@on_sqlite
def test_reconcile_leaves_a_trainings_files_until_its_run_ends(yard, cast):
    yard.configure(reconcile_grace_seconds=0)
    cast(planted_labels(1))
    step, _ = prepared(yard)
    Reconciler(yard.platform, lambda run: run.key == step.run.key).remove_unclaimed()
    assert yard.platform.store.read(f"{step.prefix}/spec.json")
    Reconciler(yard.platform, lambda run: False).remove_unclaimed()
    assert not list(yard.platform.store.files("steps"))


@on_sqlite
def test_the_sweep_trains_when_enough_votes_are_new(yard, cast):
    def starts(**conf):
        return [
            each["trigger_dag_id"]
            for each in Sweep.of(yard.platform, yard.run("nightly_sweep", conf, "admin")).training_to_start()
        ]

    yard.configure(learned_judge_new_votes=10)
    cast(planted_labels(9))
    assert starts() == []
    cast(planted_labels(1, start=9))
    assert (starts(), starts(dry_run=True)) == (["tiltyard_train_judge"], [])
    trained(yard)
    assert starts() == []
    cast(planted_labels(10, start=10))
    assert starts() == ["tiltyard_train_judge"]
    yard.configure(learned_judge_new_votes=0)
    assert starts() == []
