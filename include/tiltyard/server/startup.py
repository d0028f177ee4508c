"""Turns a spec into a loaded service."""

from pathlib import Path

from tiltyard.artifacts.checkpoint import fetch
from tiltyard.artifacts.location import open_store
from tiltyard.artifacts.store import Store
from tiltyard.errors import InputError
from tiltyard.server import ending
from tiltyard.server.engine import InferenceEngine
from tiltyard.server.metrics import Metrics
from tiltyard.server.rankers import LogProbabilityRanker, Ranker, RewardModelRanker
from tiltyard.server.service import ModelService
from tiltyard.server.spec import VLLM_MAX_TEMPERATURE, ServerSpec
from tiltyard.server.vllm.process import VllmProcess
from tiltyard.server.vocabulary import Vocabulary


def load_service(spec: ServerSpec, scratch: Path, metrics: Metrics) -> ModelService:
    if spec.engine == "vllm" and spec.generation_params.temperature > VLLM_MAX_TEMPERATURE:
        raise InputError(f"vLLM takes no temperature above {VLLM_MAX_TEMPERATURE:g}")
    store = open_store(spec.store)
    folder = fetch(store, spec.artifact, scratch)

    # Here and below, torch is imported late. It takes seconds, in which the server already answers /health and a bad
    # artifact has already been reported.
    from tiltyard.server.loading import load_tokenizer

    ranker = _load_ranker(spec, store, scratch)  # first, since vLLM takes the GPU memory that is left
    vocabulary = Vocabulary(load_tokenizer(folder))
    return ModelService(spec, vocabulary, _load_engine(spec, folder, vocabulary), ranker, metrics)


def _load_ranker(spec: ServerSpec, store: Store, scratch: Path) -> Ranker:
    if spec.reward_artifact is None:
        return LogProbabilityRanker()
    from tiltyard.server.classifier import Classifier

    classifier = Classifier(fetch(store, spec.reward_artifact, scratch))
    if spec.engine == "vllm":
        classifier.reserve(spec.generation_params.candidates, spec.generation_params.context_tokens)
    return RewardModelRanker(spec.reward_artifact, classifier.score)


def _load_engine(spec: ServerSpec, folder: Path, vocabulary: Vocabulary) -> InferenceEngine:
    if spec.engine == "transformers":
        from tiltyard.server.transformers_engine import TransformersEngine

        return TransformersEngine(folder, vocabulary, spec.gpus, spec.tuning)
    from tiltyard.server.vllm.engine import VllmEngine

    process = VllmProcess(on_death=ending.fail)
    ending.before_exit(process.stop)
    return VllmEngine(spec, folder, vocabulary, process)
