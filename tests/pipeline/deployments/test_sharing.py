import pytest

from tests.pipeline.ranking.test_arena import sweep
from tests.pipeline.test_races import assert_consistent
from tests.pipeline.test_reconcile import reconciler
from tests.support import tiny_models
from tiltyard.arena.vote_files import read_votes
from tiltyard.errors import InputError, TiltyardError
from tiltyard.pipeline import rights
from tiltyard.pipeline.ranking.vote_import import import_votes
from tiltyard.pipeline.rights import Forbidden
from tiltyard.pipeline.rollout import going_live
from tiltyard.pipeline.rollout.registration import register
from tiltyard.records import claims
from tiltyard.submission.request import parse_request


def deployment(job):
    return job.record().deployment_id


def room(yard):
    with yard.platform.db.read() as db:
        return sum(claim.amount for claim in claims.find(db, kind="server"))


def test_variants_share_a_server_that_outlasts_its_first_and_goes_with_its_last(yard):
    first, second, third = yard.live(), yard.live(temperature=0.5, best_of=16), yard.live("other", formatter="chatml")
    name, servers = deployment(first), yard.platform.servers
    assert servers.variants(name) == {job.submission_id for job in (first, second, third)}
    assert len({job.record().endpoint for job in (first, second, third)}) == 3
    yard.act(first, "deactivate")
    yard.act(first, "teardown")
    yard.act(third, "deactivate", "other")
    assert (list(servers.existing()), servers.variants(name)) == ([name], {second.submission_id})
    assert_consistent(yard)
    yard.act(second, "teardown")
    assert yard.holdings() == (0, 1, 1)


def test_what_cannot_share_gets_a_server_of_its_own(yard, tiny_reward):
    differences = [{"dedicated": True}, {}, {"dedicated": True}, {"quantization": "none"}]
    jobs = [yard.live("admin", **conf) for conf in [*differences, {"reward_repo": str(tiny_reward)}]]
    assert len({deployment(job) for job in jobs}) == 5


def test_a_variant_whose_requests_are_too_large_for_the_server_gets_its_own(yard):
    yard.configure(server_batch=1)
    assert deployment(yard.live()) == deployment(yard.live(best_of=2)) != deployment(yard.live(best_of=16))


def test_those_that_come_at_once_wait_for_the_first_and_take_over_if_it_fails(yard):
    first, second, third = jobs = [yard.admitted(top_k=number) for number in range(3)]
    assert [yard.place(job) for job in jobs] == [True, False, False]
    assert third.record().waiting == f"Waiting for the server of {first.submission_id} to start, in order to share it"
    going_live.settle(first)
    assert [yard.place(job) for job in (second, third)] == [True, False]
    yard.quantize(second)
    yard.deploy(second)
    assert yard.place(third) and deployment(third) == deployment(second)


def test_a_variant_passes_the_line_of_a_full_pool(yard):
    yard.configure(memory_gb=1)
    first, other, variant = yard.live(), yard.admitted(dedicated=True), yard.admitted()
    assert (yard.place(other), yard.place(variant)) == (False, True)
    assert deployment(variant) == deployment(first)


def test_an_adapter_takes_its_memory_and_keeps_its_base_while_inactive(yard, tiny_adapter, tiny_model):
    base = yard.live()
    before, adapter = room(yard), yard.live(model_repo=str(tiny_adapter))
    record = adapter.record()
    assert (record.deployment_id, record.artifact) == (deployment(base), base.record().artifact)
    assert (record.base_repo, record.base_revision) == (str(tiny_model), base.record().revision)
    assert (room(yard), base.record().base_repo) == (before + 1, None)
    yard.act(adapter, "deactivate")
    assert room(yard) == before
    yard.act(base, "teardown")
    reconciler(yard).repair()
    assert yard.holdings() == (0, 2, 2)
    yard.act(adapter, "teardown")
    assert yard.holdings() == (0, 0, 0)


def test_an_engine_with_fixed_slots_takes_no_more_adapters_and_no_higher_rank(yard, tiny_model, tmp_path):
    yard.configure(engine="vllm", server_adapters=2)
    folders = [tiny_models.adapter(tmp_path / f"a{n}", tiny_model, n, r=r) for n, r in enumerate((4, 24, 16, 4))]
    jobs = [yard.live(), *(yard.live(model_repo=str(folder)) for folder in [*folders, folders[0]])]
    specs = [yard.platform.servers.specs[deployment(job)] for job in jobs]
    assert [spec.adapter_slots.rank for spec in specs[:5]] == [16, 16, 32, 16, 32]
    assert len(yard.platform.servers.existing()) == 2
    with pytest.raises(InputError, match="no adapters for w8a8 on a CPU; choose another"):
        yard.admitted(model_repo=str(folders[0]), quantization="w8a8")


def test_a_merged_adapter_has_a_server_of_its_own_which_its_variants_share(yard, tiny_dora, tiny_model):
    yard.configure(live_quota=2)
    base, merged = yard.live(), yard.live(model_repo=str(tiny_dora))
    record = merged.record()
    assert (record.base_repo, record.base_revision, record.adapter_rank) == (str(tiny_model), base.record().revision, 4)
    assert record.artifact != base.record().artifact and "takes a server apart from its base's" in record.warnings[0]
    pinned = {"revision": record.revision, "base_revision": record.base_revision}
    variants = [yard.live(model_repo=str(tiny_dora), **each) for each in ({"top_k": 5}, pinned)]
    assert {deployment(job) for job in variants} == {deployment(merged)} != {deployment(base)}
    yard.act(base, "teardown")
    yard.live(model_repo=str(tiny_dora), quantization="none")
    with pytest.raises(Forbidden, match="the quota is 2"):
        yard.admitted()
    yard.act(merged, "deactivate")
    again = yard.act(merged, "redeploy")
    assert yard.place(again)
    yard.deploy(again)
    assert (again.record().artifact, deployment(again)) == (record.artifact, record.deployment_id)


def test_a_refused_variant_is_evicted_alone_and_a_protected_one_says_why_it_waits(yard):
    bad, guarded, good = (yard.live(top_k=number) for number in range(3))
    yard.act(guarded, "protect")
    for _ in range(3):
        yard.platform.servers.kill(deployment(good))
        reconciler(yard).repair()
    yard.platform.servers.refused |= {bad.submission_id: "it kills", guarded.submission_id: "it kills too"}
    reconciler(yard).repair()
    yard.platform.servers.kill(deployment(good))
    assert bad.record().failure_reason == "serve: evicted from its server: it kills"
    assert guarded.record().waiting == "Waiting for its server: it kills too"
    reconciler(yard).repair()
    assert [job.record().status for job in (bad, guarded, good)] == ["inactive", "protected", "deployed"]
    assert_consistent(yard)


def test_a_server_that_keeps_dying_stays_only_for_its_protected_models(yard):
    plain, guarded = yard.live(), yard.live()
    yard.act(guarded, "protect")
    for _ in range(4):
        assert plain.record().is_live
        yard.platform.servers.kill(deployment(guarded))
        reconciler(yard).repair()
    assert (plain.record().status, yard.platform.servers.state(deployment(guarded)).failure) == ("inactive", None)


def test_reconcile_writes_the_variants_that_the_store_lacks_and_removes_strays(yard):
    name, store = deployment(job := yard.live()), yard.platform.store
    store.delete(f"variants/{name}")
    store.write(f"variants/{name}/stray_v1.{'0' * 12}/variant.json", b"{}")
    reconciler(yard).repair()
    assert yard.platform.servers.variants(name) == {job.submission_id}


def test_replicas_are_counted_in_the_pool_and_against_the_quota(yard):
    yard.configure(live_quota=3, memory_gb=4)
    job, one = yard.live(), room(yard)
    yard.act(job, "scale", replicas=3)
    assert (job.record().replicas, room(yard), yard.platform.servers.state(deployment(job)).replicas) == (3, 3 * one, 3)
    for refused in (lambda: yard.act(job, "scale", replicas=4), lambda: yard.admitted(dedicated=True)):
        with pytest.raises(Forbidden, match="the quota is 3"):
            refused()
    with pytest.raises(TiltyardError, match="no room for 9 replicas"):
        yard.act(job, "scale", "admin", replicas=9)
    yard.platform.servers.kill(deployment(job))
    reconciler(yard).repair()
    assert yard.platform.servers.state(deployment(job)).replicas == 3

    assert yard.live("other").record().replicas == 3
    with pytest.raises(Forbidden, match="that others share"):
        yard.act(job, "scale", replicas=1)
    yard.act(job, "scale", "admin", replicas=1)
    assert (job.record().replicas, room(yard)) == (1, one)


@pytest.mark.parametrize("conf", [{}, {"replicas": 0}, {"replicas": 65}])
def test_scale_needs_a_number_of_replicas(yard, conf):
    with pytest.raises(InputError, match="replicas"):
        yard.act(yard.live(), "scale", **conf)


def test_variants_count_once_up_to_the_limit(yard, tiny_adapter, monkeypatch):
    monkeypatch.setattr(rights, "VARIANTS_COUNTED_ONCE", 4)
    yard.configure(live_quota=1)
    for number, repo in enumerate((tiny_adapter, yard.model, tiny_adapter)):
        register(yard.platform, f"at-once-{number}", parse_request({"model_repo": str(repo)}), "owner")
    with pytest.raises(Forbidden, match="the quota is 1"):
        yard.admitted(quantization="none")
    yard.live()
    with pytest.raises(Forbidden, match="the quota is 1"):
        yard.admitted()


def test_a_variant_that_turns_out_to_need_its_own_server_is_held_to_the_quota(yard):
    yard.configure(live_quota=1, server_batch=1)
    yard.live()
    with pytest.raises(Forbidden, match="the quota is 1"):
        yard.place(job := yard.admitted(best_of=64))
    going_live.settle(job)
    assert_consistent(yard)


def test_the_sweep_says_which_removal_frees_a_server(yard, tmp_path):
    yard.configure(keep_top=1, retire_min_battles=20)
    best, beside_it, *apart = [
        job.submission_id for job in (yard.live(quantization=q) for q in ("auto", "auto", "none", "none"))
    ]
    rows = [f"{best},{loser},{winner}" for loser in (beside_it, *apart) for winner in ["left"] * 90 + ["right"] * 10]
    (votes := tmp_path / "votes.csv").write_text("\n".join(["left,right,winner", *rows]))
    import_votes(yard.platform, read_votes(votes))
    for dry_run in (True, False):
        made = {each.submission_id: each for each in sweep(yard, dry_run=dry_run).deactivate()}
        assert made[beside_it].reason.endswith("this frees no room, as its server keeps 1 other model")
        assert [each.numbers["frees_server"] for name, each in made.items() if name in apart] == [False, True]
    assert len(yard.platform.servers.existing()) == 1
