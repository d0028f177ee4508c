"""One served model: prompt, candidates, reward."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from tiltyard.errors import InputError, TiltyardError
from tiltyard.modeling.prompt import PromptBuilder
from tiltyard.modeling.template_prompt import TemplatePrompt
from tiltyard.modeling.vocabulary import Encoded, Vocabulary
from tiltyard.server.engine import Candidate, InferenceEngine, Listener, Sampling
from tiltyard.server.fair_queue import FairQueue
from tiltyard.server.metrics import Metrics, probing
from tiltyard.server.rankers import ChatRewardRanker, Ranker
from tiltyard.server.spec import ServerSpec
from tiltyard.submission.chat import USER_SENDER, ChatAnswer, ChatRequest, Turn
from tiltyard.submission.generation import MAX_GENERATED_TOKENS

log = logging.getLogger(__name__)

GREETING = ChatRequest(chat_history=[Turn(sender=USER_SENDER, message="Hello!")])


@dataclass(frozen=True)
class Ranking:
    model_input: Encoded
    reward_input: str
    candidates: list[Candidate]  # best first
    scores: list[float]


class ModelService:
    def __init__(
        self,
        spec: ServerSpec,
        vocabulary: Vocabulary,
        engine: InferenceEngine,
        ranker: Ranker,
        metrics: Metrics,
        queue: FairQueue | None = None,
        template: TemplatePrompt | None = None,
    ) -> None:
        """The variants of a shared server have one queue. A `template` takes the formatter's place."""
        self.spec = spec
        self.engine = engine
        self.ranker = ranker
        self.sampling = Sampling.of_submission(spec.generation_params)
        self.metrics = metrics
        self.queue = queue = queue or FairQueue(engine.concurrency, spec.tuning.queue)
        self.capacity = queue.capacity
        self.has_failed = False  # in its latest completion
        self.failed_at = -math.inf
        self._has_answered = False
        self._vocabulary, self._template = vocabulary, template
        metrics.in_flight.set_function(lambda: queue.present[spec.name])
        if not spec.variants:
            metrics.reused_tokens.set_function(lambda: engine.reused_tokens)

    async def prove(self) -> None:
        """Answer a short chat through every part, or raise why not."""
        model_input, reward_input = self._format(GREETING, self.sampling.max_tokens)
        short = replace(self.sampling, n=min(2, self.sampling.n), max_tokens=min(2, self.sampling.max_tokens))
        with probing():
            await self._best_of(GREETING, model_input, reward_input, short)

    async def is_ready(self) -> bool:
        """Whether the latest completion worked. After a failure no traffic may come, so this tries one itself."""
        if self.has_failed or not self._has_answered:
            try:
                await self.prove()
            except Exception as error:
                log.warning("not ready: %s", error)
                return False
        return not self.has_failed

    async def chat(self, chat: ChatRequest, listener: Listener | None = None) -> ChatAnswer:
        # Among several candidates, the one to send is known only at the end.
        ranking = await self.rank(chat, self.sampling, listener if self.sampling.n == 1 else None)
        return ChatAnswer(
            model_input=ranking.model_input.text,
            model_output=ranking.candidates[0].text,
            reward_input=ranking.reward_input,
            model_name=self.spec.name,
            reward=ranking.scores[0],
        )

    async def rank(self, chat: ChatRequest, sampling: Sampling, listener: Listener | None = None) -> Ranking:
        model_input, reward_input = await asyncio.to_thread(self._format, chat, sampling.max_tokens)
        room = self.engine.context_length - len(model_input.ids)
        sampling = replace(sampling, max_tokens=min(sampling.max_tokens, room))
        if self._template and self._template.end_of_turn and not sampling.ignore_eos:
            sampling = replace(sampling, stop=(*sampling.stop, self._template.end_of_turn))
        return await self._best_of(chat, model_input, reward_input, sampling, listener)

    async def require_within_context(self, message: str) -> None:
        context = self.engine.context_length
        if len(message.encode()) >= context:  # a token has at least a byte
            encoded = await asyncio.to_thread(self._vocabulary.head, message, context)
            if len(encoded.ids) >= context:
                raise InputError(f"the last message alone fills the model's context of {context} tokens")

    async def complete(
        self, prompt: str | list[int], sampling: Sampling, listener: Listener | None = None
    ) -> tuple[list[int], list[Candidate]]:
        """The engine alone. Returns the prompt's ids too."""
        return await self.complete_each([prompt], sampling, listener)

    async def complete_each(
        self, prompts: Sequence[str | list[int]], sampling: Sampling, listener: Listener | None = None
    ) -> tuple[list[int], list[Candidate]]:
        """All prompts' ids and candidates, in order. They take turns, so that a request holds one slot at most."""
        encoded = []
        for prompt in prompts:
            if isinstance(prompt, str):
                prompt = (await asyncio.to_thread(self._vocabulary.head, prompt, self.engine.context_length)).ids
            self._check(prompt, replace(sampling, n=sampling.n * len(prompts)))
            encoded.append(prompt)
        candidates: list[Candidate] = []
        for ids in encoded:
            numbered = partial(_after, len(candidates), listener) if listener else None
            async with self._slot(ids, sampling):
                candidates += await self._generate(ids, sampling, numbered)
        return [token for ids in encoded for token in ids], candidates

    async def profile(self, text: str, input_tokens: int, output_tokens: int) -> Ranking:
        """The work of a chat request at exact lengths."""
        sampling = replace(self.sampling, max_tokens=output_tokens, stop=(), ignore_eos=True)
        self._check_lengths(input_tokens, sampling)
        model_input = await asyncio.to_thread(self._vocabulary.head, text, input_tokens)
        if len(model_input.ids) < input_tokens:
            raise InputError(f"text has {len(model_input.ids)} tokens, fewer than the {input_tokens} asked for")
        return await self._best_of(ChatRequest(), model_input, model_input.text, sampling)

    def _format(self, chat: ChatRequest, reply_tokens: int) -> tuple[Encoded, str]:
        """A reply longer than the submission's own gets the room that the conversation leaves, and takes none of it."""
        context, params = self.engine.context_length, self.spec.generation_params
        window = min(params.max_input_tokens, context - min(reply_tokens, params.max_output_tokens))
        if window < 1 or reply_tokens >= context:
            raise InputError(f"a reply of {reply_tokens} tokens leaves no room in the model's context of {context}")
        if self._template:
            model_input = self._template.build(chat, window)
        else:
            model_input = PromptBuilder(self.spec.formatter, self._vocabulary, window).build(chat)
        if isinstance(self.ranker, ChatRewardRanker):
            return model_input, self.ranker.chat.opening(chat, window)
        if self.spec.reward_formatter == self.spec.formatter:
            return model_input, model_input.text
        return model_input, PromptBuilder(self.spec.reward_formatter, self._vocabulary, window).build(chat).text

    async def _best_of(
        self,
        chat: ChatRequest,
        model_input: Encoded,
        reward_input: str,
        sampling: Sampling,
        listener: Listener | None = None,
    ) -> Ranking:
        self._check(model_input.ids, sampling)
        # The slot lasts through the reward, which would otherwise queue again.
        async with self._slot(model_input.ids, sampling):
            candidates = await self._generate(model_input.ids, sampling, listener)
            scores = await self.engine.run(lambda: self.ranker.score(chat, reward_input, candidates))
        order = sorted(range(len(candidates)), key=lambda number: -scores[number])
        return Ranking(model_input, reward_input, [candidates[i] for i in order], [scores[i] for i in order])

    async def _generate(
        self, prompt_ids: Sequence[int], sampling: Sampling, listener: Listener | None
    ) -> list[Candidate]:
        adapter = [self.spec.adapter] if self.spec.adapter else []
        with self.metrics.traffic.engine_seconds.time():
            candidates = await self.engine.generate(prompt_ids, sampling, listener, *adapter)
        self.metrics.traffic.input_tokens.inc(len(prompt_ids))
        self.metrics.traffic.output_tokens.inc(sum(len(candidate.token_ids) for candidate in candidates))
        return candidates

    @asynccontextmanager
    async def _slot(self, prompt_ids: Sequence[int], sampling: Sampling) -> AsyncIterator[None]:
        arrived = time.perf_counter()
        async with self.queue.slot(self.spec.name, len(prompt_ids) + sampling.n * sampling.max_tokens):
            self.metrics.traffic.queue_seconds.observe(time.perf_counter() - arrived)
            try:
                yield
            except Exception as error:
                self.has_failed, self.failed_at = True, time.monotonic()
                log.exception("generation failed for %s", self.spec.name)
                raise TiltyardError(f"generation failed: {str(error) or type(error).__name__}") from error
        self.has_failed, self._has_answered = False, True

    def _check(self, prompt_ids: Sequence[int], sampling: Sampling) -> None:
        if not prompt_ids:
            raise InputError("the prompt is empty")
        self._check_lengths(len(prompt_ids), sampling)
        if sampling.temperature > (hottest := self.engine.max_temperature):
            raise InputError(f"temperature {sampling.temperature:g} is above this engine's limit of {hottest:g}")
        # vLLM gives each candidate the next seed, and keeps it in 64 bits.
        if sampling.seed is not None and sampling.seed + sampling.n > 2**63:
            raise InputError(f"with {sampling.n} candidates, seed may be at most {2**63 - sampling.n}")
        size = self.engine.vocabulary_size
        if (stray := next((token for token in prompt_ids if not 0 <= token < size), None)) is not None:
            raise InputError(f"token id {stray} is outside the model's vocabulary of {size}")

    def _check_lengths(self, input_tokens: int, sampling: Sampling) -> None:
        context = self.engine.context_length
        if input_tokens >= context:
            raise InputError(f"the prompt leaves no room for a reply in the model's context of {context} tokens")
        if input_tokens + sampling.max_tokens > context:
            raise InputError(
                f"{input_tokens} tokens in and {sampling.max_tokens} out exceed the model's context of {context}"
            )
        if sampling.n * sampling.max_tokens > MAX_GENERATED_TOKENS:
            raise InputError(
                f"{sampling.n} candidates of {sampling.max_tokens} tokens exceed {MAX_GENERATED_TOKENS} a request"
            )


def _after(earlier: int, listener: Listener, number: int, text: str) -> None:
    listener(earlier + number, text)
