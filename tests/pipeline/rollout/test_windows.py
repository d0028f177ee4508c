"""A default window shrinks to the memory that there is. The models are the shapes of well-known ones."""

import pytest

from tests.support.databases import on_sqlite
from tests.support.pools import L4, on_pools
from tests.support.shapes import SHAPES
from tiltyard.errors import InputError
from tiltyard.submission.gpu_pool import GpuPool

pytestmark = on_sqlite
CHAIVERSES = {"best_of": 8, "max_input_tokens": 1024, "max_output_tokens": 64}


@pytest.fixture
def yard(yard, monkeypatch):
    return on_pools(yard, monkeypatch)


def window(job):
    return job.record().max_input_tokens, job.record().max_output_tokens


def shrinkage(job):
    return [each for each in job.record().warnings if "window shrank" in each]


def room(yard, **conf):
    try:
        plan = yard.admitted(**conf).record().internal.plan
    except InputError:
        return None
    return plan.placement.gpus, plan.scheme


def test_a_small_gpu_narrows_it_and_the_record_says_so(yard):
    yard.configure(gpu_pools={"l4": L4, "h100": GpuPool(gpu_model="H100", gpu_memory_gb=79, gpus=2)})
    roomy, tight = (yard.live(model_repo="Nemo-12B", gpu_pool=pool) for pool in ("h100", "l4"))
    assert (window(roomy), shrinkage(roomy)) == ((7168, 1024), [])
    prompt, reply = window(tight)
    assert 1536 <= prompt + reply < 4096 and f"max_input_tokens {prompt} and" in shrinkage(tight)[0]

    yard.act(tight, "deactivate")
    assert yard.place(yard.act(tight, "redeploy")) and window(tight) == (prompt, reply)


def test_a_window_that_the_request_sets_gets_its_room_or_is_refused(yard):
    yard.configure(gpu_pools={"l4": L4})
    with pytest.raises(InputError, match="fits no pool"):
        yard.admitted(model_repo="Nemo-12B", quantization="fp8", max_input_tokens=7168, max_output_tokens=1024)


@pytest.mark.parametrize("memory", [15, 22, 40, 79])
def test_it_costs_no_model_its_place_a_gpu_or_a_bit(yard, memory):
    yard.configure(gpu_pools={"pool": GpuPool(gpu_model="L4", gpu_memory_gb=memory, gpus=4, gpus_per_node=2)})
    before = {name: found for name in SHAPES if (found := room(yard, model_repo=name, **CHAIVERSES))}
    assert len(before) > 2 and {name: room(yard, model_repo=name) for name in before} == before


def test_on_one_machine_it_leaves_room_for_the_profiler(yard):
    yard.configure(runtime="process", engine="transformers", gpu_pools={}, memory_gb=4)
    job = yard.admitted()
    assert shrinkage(job) and job.record().internal.plan.placement.amount <= 2048
