"""A yard on GPU pools, whose models are the shapes of well-known ones."""

from functools import partial

from tests.support.shapes import SHAPES
from tiltyard.admission.check import ModelFindings
from tiltyard.pipeline.rollout import admit
from tiltyard.settings import Settings
from tiltyard.submission.gpu_pool import GpuPool

L4 = GpuPool(gpu_model="L4", gpu_memory_gb=22, gpus=3)
A100 = GpuPool(gpu_model="A100", gpu_memory_gb=40, gpus=8, gpus_per_node=4)


def on_pools(yard, monkeypatch):
    monkeypatch.setattr(admit, "check_model", lambda repo, *_, **__: ModelFindings(problems=[], facts=facts_of(repo)))
    monkeypatch.setattr(Settings, "missing_for_kubernetes", lambda self: [])
    yard.platform.step_pods = None
    yard.configure(runtime="kubernetes", engine="vllm", gpu_pools={"l4": L4, "a100": A100}, live_quota=50)
    yard.model = "SmolLM2-135M"
    yard.admitted = partial(yard.admitted, dedicated=True)
    return yard


def facts_of(repo):
    facts = SHAPES[repo].facts()
    return facts.model_copy(update={"source": facts.source.model_copy(update={"location": repo})})
