from dataclasses import replace

from tiltyard.pipeline.deployments.deploy import DeployProfiler
from tiltyard.pipeline.deployments.revive import stop_all
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.records import claims, deployments


def stored(yard):
    with yard.platform.db.read() as db:
        return deployments.find(db)


def test_a_deployment_holds_the_room_the_address_and_the_deaths(yard):
    job = yard.live()
    yard.platform.servers.kill(job.record().deployment_id)
    Reconciler(yard.platform, lambda run: False).repair()
    [deployment], record = stored(yard), job.record()
    with yard.platform.db.read() as db:
        [room] = claims.find(db, name=deployment.deployment_id)
    assert (room.pool, room.amount) == (deployment.placement.pool, deployment.placement.amount)
    assert (deployment.artifact, deployment.replicas, len(deployment.deaths)) == (record.artifact, 1, 1)
    assert (record.deployment_id, record.endpoint) == (
        deployment.deployment_id,
        f"{deployment.endpoint}/variants/{job.submission_id}",
    )

    stop_all(yard.platform)
    assert (stored(yard)[0].endpoint, job.record().endpoint) == (None, None)


def test_it_goes_with_its_record_and_a_redeploy_makes_another(yard):
    job = yard.live()
    first = job.record().deployment_id
    yard.act(job, "deactivate")
    assert (job.record().deployment_id, stored(yard), yard.holdings()) == (None, [], (0, 1, 1))

    redeploy = yard.act(job, "redeploy")
    assert yard.place(redeploy)
    for _ in range(2):
        yard.deploy(redeploy)
    assert [each.deployment_id for each in stored(yard)] == [job.record().deployment_id] != [first]


def test_a_dedicated_one_has_one_variant_and_the_size_of_its_submission(yard):
    record = yard.live(dedicated=True, best_of=2, max_input_tokens=300, max_output_tokens=10).record()
    [deployment], servers = stored(yard), yard.platform.servers
    assert record.endpoint == f"{deployment.endpoint}/variants/{record.submission_id}"
    assert servers.variants(record.deployment_id) == {record.submission_id}
    spec = servers.specs[record.deployment_id]
    assert (spec.context_tokens, spec.generation_params.cached_tokens) == (310, 320)
    assert deployment.placement == record.internal.plan.placement


def test_a_profiler_is_given_its_one_variant_and_is_not_stored(yard):
    record = yard.live(top_k=7).record()
    job = Job(yard.platform, yard.run("profiling", {}), record.submission_id)
    spec = DeployProfiler(job).begin(record, record.internal.plan)
    assert (spec.server.name, spec.variant, spec.server.variants) == (record.submission_id, record.submission_id, None)
    assert (spec.server.generation_params, spec.placement) == (record.generation_params, record.internal.plan.placement)
    assert [each.deployment_id for each in stored(yard)] == [record.deployment_id] != [spec.name]


def test_a_server_that_another_release_started_is_replaced_without_counting_a_death(yard):
    name, servers = yard.live().record().deployment_id, yard.platform.servers
    servers.states[name] = replace(servers.states[name], failure="another release started it", is_passing=True)
    Reconciler(yard.platform, lambda run: False).repair()
    assert (servers.state(name).failure, stored(yard)[0].deaths) == (None, [])


def test_a_blend_has_none(yard):
    members = [yard.live().submission_id for _ in range(2)]
    blend = yard.live(submission_type="blend", submissions=members)
    assert (blend.record().public()["deployment_id"], len(stored(yard))) == (None, 1)
