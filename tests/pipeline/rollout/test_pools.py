"""Several pools, on real records. The models are the shapes of well-known ones."""

import pytest

from tests.pipeline.test_reconcile import reconciler
from tests.support.pools import A100, L4, on_pools
from tests.support.scores import mark_profiled
from tiltyard.admin import doctor
from tiltyard.errors import RequestFailed, TiltyardError, TransientError
from tiltyard.pipeline.rollout import going_live
from tiltyard.pipeline.rollout.quantize import Quantize
from tiltyard.pipeline.scores import profiling
from tiltyard.records import claims, deployments, submissions
from tiltyard.runtime.servers import ServerState
from tiltyard.submission.gpu_pool import GpuPool


@pytest.fixture
def yard(yard, monkeypatch):
    return on_pools(yard, monkeypatch)


def profiled(yard, **conf):
    mark_profiled(job := yard.live(**conf))
    return job


def held(yard, job, kind):
    with yard.platform.db.read() as db:
        return claims.find(db, submission_id=job.submission_id, kind=kind, state="held")


def test_a_full_pool_sends_a_model_to_the_next_with_the_schemes_that_suit_it(yard):
    assert [profiled(yard).record().resolved_gpu_pool for _ in range(2)] == ["l4", "l4"]
    job = yard.admitted()
    assert job.record().internal.plan.scheme == "fp8"
    assert yard.place(job)
    plan = job.record().internal.plan
    assert (job.record().resolved_gpu_pool, plan.placement.pool, plan.scheme) == ("a100", "a100", "w8a16")
    assert {claim.name for claim in held(yard, job, "artifact")} == set(plan.artifacts)
    with yard.platform.db.read() as db:
        assert claims.find(db, state="waiting") == []


def test_a_waiting_model_takes_whichever_pool_frees_first(yard):
    yard.configure(gpu_pools={"l4": L4.model_copy(update={"gpus": 1}), "a100": A100.model_copy(update={"gpus": 1})})
    _, on_a100, job = yard.live(), yard.live(), yard.admitted()
    assert not yard.place(job)
    assert job.record().waiting.startswith("Waiting for room in pool l4 or a100: number 1 in line")
    yard.act(on_a100, "deactivate")
    assert yard.place(job) and job.record().resolved_gpu_pool == "a100"


def test_no_gpu_idles_for_a_profile_that_is_not_due(yard):
    yard.configure(gpu_pools={"a100": A100})
    large = yard.live(model_repo="Llama-70B")
    assert large.record().internal.plan.placement.gpus == 4
    small = yard.admitted()
    assert not yard.place(small), "the other four are for the profile that is due"
    mark_profiled(large)
    assert yard.place(small)


def test_a_model_that_fills_its_pool_is_profiled_when_there_is_room(yard):
    yard.configure(gpu_pools={"l4": L4})
    first, _, last = profiled(yard), profiled(yard), yard.live()
    assert not profiling.begin(yard.platform, yard.run("profiling", {"submission_id": last.submission_id}))
    assert "it starts when there is room" in last.record().profiling_cause

    def profiles_started():
        started = reconciler(yard).restart_scores()
        return [run["conf"]["submission_id"] for run in started if run["trigger_dag_id"] == "tiltyard_profiling"]

    assert profiles_started() == []
    yard.act(first, "deactivate")
    assert profiles_started() == [last.submission_id]


def test_waiting_and_doctor_say_when_no_sweep_can_free_room(yard):
    yard.configure(gpu_pools={"l4": L4})
    live, job = [profiled(yard) for _ in range(3)], yard.admitted()

    def reason():
        assert not yard.place(job)
        return job.record().waiting.partition(". No sweep will free room, as ")[2].partition(":")[0]

    capacity = doctor.probes_for(yard.platform)["capacity"]
    assert reason() == "keep_top is 10 and the live models are 3"
    with pytest.raises(TiltyardError, match=f"{job.submission_id} is stuck.*keep_top is 10"):
        capacity(yard.platform)
    yard.configure(keep_top=2)
    assert (reason(), capacity(yard.platform)) == ("", "l4 has 0 free")
    for each in live:
        yard.act(each, "protect")
    assert reason() == "every server there has a protected model"


def test_the_group_follows_the_gpus_and_is_in_the_artifacts_key(yard):
    yard.configure(gpu_pools={"a100": A100, "h100": GpuPool(gpu_model="H100", gpu_memory_gb=80, gpus=1)})
    jobs = [yard.admitted(model_repo="Qwen2.5-72B", quantization="q4", gpu_pool=pool) for pool in ("h100", "a100")]
    plans = [job.record().internal.plan for job in jobs]
    assert [Quantize(job).begin(job.record(), job.record().internal.plan).builds[0].gpus for job in jobs] == [1, 2]
    assert plans[0].artifact.rpartition("-")[0] != plans[1].artifact.rpartition("-")[0]


def test_a_redeploy_moves_only_to_a_pool_that_its_artifact_suits(yard):
    yard.configure(gpu_pools={"a100": A100, "h100": GpuPool(gpu_model="H100", gpu_memory_gb=79, gpus=1)})
    large, small = yard.live(model_repo="Qwen2.5-72B", quantization="q4"), yard.live()
    large_artifact, small_artifact = large.record().artifact, small.record().artifact
    with yard.platform.db.write() as db:
        submissions.save(db, large.record().replace(quantization_group_size=128))
    for job in (large, small):
        yard.act(job, "deactivate")
    yard.configure(gpu_pools={"other": A100})
    assert yard.place(yard.act(small, "redeploy"))
    assert (small.record().resolved_gpu_pool, small.record().internal.plan.artifact) == ("other", small_artifact)
    with pytest.raises(TiltyardError, match="groups of 128 suit no pool"):
        yard.place(yard.act(large, "redeploy"))
    assert large.record().artifact == large_artifact


def test_a_server_without_a_node_waits_and_does_not_die(yard):
    job = yard.live()
    server, states = job.record().deployment_id, yard.platform.servers.states
    serving, states[server] = states[server], ServerState(states[server].endpoint, waiting="the pod has no node")
    for _ in range(6):
        reconciler(yard).repair()
    record = job.record()
    with yard.platform.db.read() as db:
        assert (record.status, deployments.get(db, server).deaths) == ("deployed", [])
    assert record.waiting == "Waiting for its server: the pod has no node"
    assert reconciler(yard).restart_scores() == []
    states[server] = serving
    reconciler(yard).repair()
    assert job.record().waiting is None and len(reconciler(yard).restart_scores()) == 2


def test_a_server_that_is_replaced_during_its_stress_check_is_checked_again(yard, monkeypatch):
    yard.place(job := yard.admitted())
    yard.quantize(job)
    yard.deploy(job)

    def lose_the_pod(platform, record, chat, limit):
        platform.servers.states[record.deployment_id] = ServerState(record.endpoint, waiting="its pod is starting")
        raise RequestFailed("cannot connect")

    monkeypatch.setattr(going_live, "reply", lose_the_pod)
    with pytest.raises(TransientError, match="interrupted during its stress check: its pod is starting"):
        going_live.stress_check(job)


def test_a_variant_joins_its_checkpoint_in_whichever_pool_that_runs(yard):
    first = yard.live(dedicated=False, gpu_pool="a100")
    second = yard.admitted(dedicated=False)
    assert second.record().internal.plan.scheme == "fp8"
    assert yard.place(second)
    record = second.record()
    assert (record.deployment_id, record.resolved_gpu_pool) == (first.record().deployment_id, "a100")
    assert [claim.name for claim in held(yard, second, "artifact")] == [first.record().artifact]
    assert Quantize(second).placement().gpus == 0, "the pool's GPUs are not its own"


@pytest.mark.parametrize(
    ("repo", "quantization", "memory_gb", "slots"),
    [("Nemo-12B", "fp8", 80, 32), ("Nemo-12B", "fp8", 22, 4), ("Mixtral-8x7B", "fp8", 80, 0)],
)
def test_a_shared_server_gets_the_adapter_slots_that_its_gpu_and_vllm_allow(yard, repo, quantization, memory_gb, slots):
    yard.configure(gpu_pools={"one": GpuPool(gpu_model="H100", gpu_memory_gb=memory_gb, gpus=1)})
    name = yard.live(model_repo=repo, quantization=quantization, dedicated=False).record().deployment_id
    spec = yard.platform.servers.specs[name]
    assert (spec.gpus, spec.adapter_slots.count, spec.adapter_slots.rank) == (1, slots, 16)
