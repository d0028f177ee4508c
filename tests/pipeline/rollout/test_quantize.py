"""The quantize task around the real quantizer, which runs in this process."""

import pytest

from tiltyard.errors import InputError, TiltyardError
from tiltyard.pipeline.rollout import going_live
from tiltyard.pipeline.rollout.quantize import Quantize
from tiltyard.quantizer.build import work
from tiltyard.quantizer.spec import QuantizeSpec


def quantize(yard, job):
    """Says whether the quantizer had to run."""
    assert yard.place(job)
    step, store = Quantize(job), job.platform.store
    if not step.prepare():
        return False
    work(QuantizeSpec.model_validate_json(store.read(f"{step.prefix}/spec.json")), store)
    step.accept({})
    return True


def test_two_at_once_quantize_once_and_share_the_figures(yard):
    first, second = yard.admitted(), yard.admitted(temperature=0.5, dedicated=True)
    assert yard.place(first) and not yard.place(second)
    assert quantize(yard, first) and not quantize(yard, second)
    assert first.record().artifact == second.record().artifact
    assert first.record().fidelity == second.record().fidelity
    assert 0 < second.record().public()["fidelity"]["kl_divergence"] < 1e-4


def test_auto_steps_up_and_a_resubmission_knows_it(yard):
    yard.configure(auto_kl_limit=0)
    jobs = [yard.admitted(), yard.admitted(temperature=0.5)]
    assert quantize(yard, jobs[0])
    yard.deploy(jobs[0])
    jobs.append(yard.admitted(top_k=5, dedicated=True))
    assert not (quantize(yard, jobs[1]) or quantize(yard, jobs[2]))
    assert jobs[0].record().deployment_id == jobs[1].record().deployment_id
    for job in jobs:
        assert job.record().quantization_scheme == "none"
        assert "w8a16 is past the KL limit" in job.record().quantization_notes[0]

    explicit = yard.admitted(quantization="w8a16")
    assert quantize(yard, explicit) and explicit.record().quantization_scheme == "w8a16"
    for job in [*jobs, explicit]:
        going_live.settle(job)
    assert yard.holdings() == (0, 0, 0)


def test_an_explicit_scheme_fails_with_the_numbers(yard):
    yard.configure(fidelity_kl_limit=1e-6)
    job = yard.admitted(quantization="q4")
    with pytest.raises(TiltyardError, match=r"w4a16 is past the KL limit of 1e-06 \(KL \d"):
        quantize(yard, job)
    going_live.settle(job)
    assert yard.holdings() == (0, 0, 0)


def test_a_model_that_does_not_fit_is_told_so_with_its_other_problems(yard):
    yard.configure(memory_gb=0.1)
    with pytest.raises(InputError, match=r"context holds 2048.*GB of memory"):
        yard.admitted(max_input_tokens=4096)


def test_auto_shares_no_artifact_that_it_would_not_choose(yard):
    yard.configure(auto_kl_limit=0)
    for scheme in ("none", "w8a16"):
        quantize(yard, explicit := yard.admitted(quantization=scheme))
        yard.deploy(explicit)
    assert yard.place(job := yard.admitted())
    assert job.record().deployment_id.startswith("tiny-llama-v3")


def test_an_adapter_is_merged_once_and_steps_up_as_any_model_does(yard, tiny_dora):
    yard.configure(auto_kl_limit=1e-9)
    base, *jobs = yard.admitted(), *(yard.admitted(model_repo=str(tiny_dora), dedicated=True) for _ in range(2))
    assert [quantize(yard, job) for job in (base, *jobs)] == [True, True, False]
    record = jobs[1].record()
    assert record.quantization_scheme == "none" and "w8a16 is past the KL limit" in record.quantization_notes[0]
    assert record.fidelity.source_perplexity != base.record().fidelity.source_perplexity


def test_an_adapter_is_checked_once_on_each_artifact_of_its_base(yard, tiny_adapter):
    adapter = {"model_repo": str(tiny_adapter), "dedicated": True}
    jobs = [yard.admitted(**adapter), yard.admitted(**adapter), yard.admitted(**adapter, quantization="none")]
    assert [quantize(yard, job) for job in jobs] == [True, False, True]
    first, second, exact = (job.record() for job in jobs)
    assert len({job.record().internal.plan.adapter_artifact for job in jobs}) == 1
    assert exact.fidelity.kl_divergence < 1e-7 < first.fidelity.kl_divergence and first.fidelity == second.fidelity

    yard.configure(fidelity_kl_limit=first.fidelity.kl_divergence / 2)
    with pytest.raises(TiltyardError, match="past the KL limit"):
        quantize(yard, yard.admitted(**adapter, quantization="w8a16"))
