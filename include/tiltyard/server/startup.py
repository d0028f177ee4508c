"""Loads the model that a spec names, and makes a service of it for each variant."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from tiltyard.artifacts.checkpoint import fetch, read_manifest
from tiltyard.artifacts.location import open_store
from tiltyard.artifacts.store import Store
from tiltyard.errors import InputError
from tiltyard.judges.learned.stored import read_head
from tiltyard.modeling.chat_template import ChatTemplate, template_arguments
from tiltyard.modeling.grammar import Grammars
from tiltyard.modeling.heap import lasting_objects
from tiltyard.modeling.reasoning import Reasoning
from tiltyard.modeling.reward_chat import RewardChat
from tiltyard.modeling.saved_format import SavedFormat
from tiltyard.modeling.template_prompt import TemplatePrompt
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.server import ending
from tiltyard.server.engine import InferenceEngine
from tiltyard.server.engines.vllm.process import VllmProcess
from tiltyard.server.fair_queue import FairQueue
from tiltyard.server.metrics import Metrics
from tiltyard.server.prompting import Prompter
from tiltyard.server.rankers import ChatRewardRanker, LearnedRanker, LogProbabilityRanker, Ranker, RewardModelRanker
from tiltyard.server.service import ModelService
from tiltyard.server.spec import VLLM_MAX_TEMPERATURE, ServerSpec, Variant


class LoadedModel:
    """What all of a server's variants share."""

    def __init__(self, spec: ServerSpec, scratch: Path) -> None:
        _require_temperature(spec)
        self.store, self.scratch = open_store(spec.store), scratch
        folder = fetch(self.store, spec.artifact, scratch)

        # Here and below, torch is imported late. It takes seconds, in which the server already answers /health and a
        # bad artifact has already been reported.
        with lasting_objects(), ThreadPoolExecutor(1) as meanwhile:
            from tiltyard.modeling import cpu_kernels

            cpu_kernels.keep_in(Path(spec.tuning.kernel_cache) if spec.tuning.kernel_cache else None)
            if spec.engine == "transformers" and spec.tuning.kernels == "auto" and not spec.gpus:
                meanwhile.submit(cpu_kernels.library)
            import tiltyard.modeling.loading  # noqa: F401
            from tiltyard.modeling.tokenizer import load_tokenizer

        # First, since vLLM takes the GPU memory that is left.
        self._reward = _load_reward(spec, self.store, scratch)
        self._tokenizer = load_tokenizer(folder)
        self.vocabulary = Vocabulary(self._tokenizer)
        self._templates: dict[str, TemplatePrompt] = {}  # by their arguments, as each takes many renderings to try
        self.engine = _load_engine(spec, folder, self.vocabulary)
        self._grammars = Grammars(self.vocabulary, self.engine.vocabulary_size)

    def service(self, spec: ServerSpec, metrics: Metrics, queue: FairQueue) -> ModelService:
        _require_temperature(spec)
        ranker = self._reward.ranker(spec) if self._reward else LogProbabilityRanker()
        prompter = self._prompter(spec)
        return ModelService(spec, self.vocabulary, self.engine, ranker, metrics, prompter, queue, self._grammars)

    def _prompter(self, spec: ServerSpec) -> Prompter:
        """An adapter's own template and end tokens come before its base's."""
        own = SavedFormat.in_folder(fetch(self.store, spec.adapter, self.scratch)) if spec.adapter else SavedFormat()
        arguments = template_arguments(self._tokenizer) | own.template_arguments
        texts = [arguments.get("chat_template", ""), *spec.formatter.templates.values(), *self.vocabulary.added_tokens]
        reasoning = Reasoning.of_model(texts, getattr(self._tokenizer, "response_template", None))
        ends = [own.eos_token or "", *(self.vocabulary.decode([token]) for token in own.eos_token_id if token >= 0)]
        template = None
        if spec.formatter.chat_template_enabled:
            if (key := json.dumps(arguments)) not in self._templates:
                source = ChatTemplate(arguments, "the model")
                self._templates[key] = TemplatePrompt(source, self.vocabulary, reasoning.plain_marks)
            template = self._templates[key]
        return Prompter(spec, self.vocabulary, reasoning, template, ends)


class _Reward:
    def __init__(self, spec: ServerSpec, folder: Path) -> None:
        from tiltyard.modeling.classifier import Classifier

        self._name, self._folder, self._classifier = str(spec.reward_artifact), folder, Classifier(folder)
        if spec.engine == "vllm":
            self._classifier.reserve(spec.generation_params.candidates, spec.generation_params.context_tokens)

    def ranker(self, variant: Variant) -> Ranker:
        if variant.reward_chat_template and self._chat:
            return ChatRewardRanker(self._name, self._classifier.score, self._chat)
        return RewardModelRanker(self._name, self._classifier.score)

    @cached_property
    def _chat(self) -> RewardChat | None:
        from tiltyard.modeling.tokenizer import load_tokenizer

        tokenizer = load_tokenizer(self._folder)
        return RewardChat(tokenizer, "the reward model") if tokenizer.chat_template else None


class _LearnedReward:
    """One base for every version. It reads one short text at a time, so it has no GPU memory to reserve."""

    def __init__(self, store: Store, folder: Path) -> None:
        from tiltyard.judges.learned.reader import Reader

        self._store, self._reader = store, Reader(folder)

    def ranker(self, variant: Variant) -> Ranker:
        from tiltyard.judges.learned.scorer import LearnedJudge

        if (name := variant.learned_reward) is None:  # the server's own probes
            return LogProbabilityRanker()
        return LearnedRanker(name, LearnedJudge(name, read_head(self._store, name), self._reader).rewards)


def _load_reward(spec: ServerSpec, store: Store, scratch: Path) -> _Reward | _LearnedReward | None:
    if not spec.reward_artifact:
        return None
    folder, manifest = fetch(store, spec.reward_artifact, scratch), read_manifest(store, spec.reward_artifact)
    return _LearnedReward(store, folder) if manifest and manifest.details.get("is_base") else _Reward(spec, folder)


def _require_temperature(spec: ServerSpec) -> None:
    if spec.engine == "vllm" and spec.generation_params.temperature > VLLM_MAX_TEMPERATURE:
        raise InputError(f"vLLM takes no temperature above {VLLM_MAX_TEMPERATURE:g}")


def _load_engine(spec: ServerSpec, folder: Path, vocabulary: Vocabulary) -> InferenceEngine:
    if spec.engine == "transformers":
        from tiltyard.modeling.hardware import require_gpus
        from tiltyard.server.engines.transformers.engine import TransformersEngine

        require_gpus(spec.gpus, "the server")
        return TransformersEngine(folder, vocabulary, spec.gpus, spec.tuning)
    from tiltyard.server.engines.vllm.engine import VllmEngine

    process = VllmProcess(on_death=ending.fail)
    ending.before_exit(process.stop)
    return VllmEngine(spec, folder, vocabulary, process)
