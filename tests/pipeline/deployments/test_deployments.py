from tiltyard.pipeline.deployments.revive import stop_all
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.pipeline.waiting import advance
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
    assert advance(redeploy, "server")
    for _ in range(2):
        yard.deploy(redeploy)
    assert [each.deployment_id for each in stored(yard)] == [job.record().deployment_id] != [first]


def test_a_blend_has_none(yard):
    members = [yard.live().submission_id for _ in range(2)]
    blend = yard.live(submission_type="blend", submissions=members)
    assert (blend.record().public()["deployment_id"], len(stored(yard))) == (None, 1)
