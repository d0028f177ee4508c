"""One served model: prompt, candidates, reward."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from tiltyard.errors import InputError, TiltyardError
from tiltyard.server.engine import Candidate, InferenceEngine, Listener, Sampling
from tiltyard.server.metrics import Metrics
from tiltyard.server.prompt import PromptBuilder
from tiltyard.server.rankers import Ranker
from tiltyard.server.spec import ServerSpec
from tiltyard.server.vocabulary import Encoded, Vocabulary
from tiltyard.submission.chat import USER_SENDER, ChatAnswer, ChatRequest, Turn

log = logging.getLogger(__name__)

MAX_GENERATED_TOKENS = 16_384  # over all candidates of one request, which bounds its cache
GREETING = ChatRequest(chat_history=[Turn(sender=USER_SENDER, message="Hello!")])


@dataclass(frozen=True)
class Ranking:
    model_input: Encoded
    reward_input: str
    candidates: list[Candidate]  # best first
    scores: list[float]


class ModelService:
    def __init__(
        self, spec: ServerSpec, vocabulary: Vocabulary, engine: InferenceEngine, ranker: Ranker, metrics: Metrics
    ) -> None:
        self.spec = spec
        self.engine = engine
        self.ranker = ranker
        self.sampling = Sampling.of_submission(spec.generation_params)
        self._vocabulary = vocabulary
        self._metrics = metrics
        # Requests take turns in order of arrival. A turn includes the reward, which would otherwise queue again.
        self._turns = asyncio.Semaphore(engine.concurrency)
        self.capacity = engine.concurrency + spec.tuning.queue
        metrics.reused_tokens.set_function(lambda: engine.reused_tokens)
        self._is_working = False

    async def prove(self) -> None:
        """Answer a short chat through every part, or raise why not."""
        model_input, reward_input = self._format(GREETING, self.sampling.max_tokens)
        short = replace(self.sampling, n=min(2, self.sampling.n), max_tokens=min(2, self.sampling.max_tokens))
        await self._best_of(GREETING, model_input, reward_input, short)

    async def is_ready(self) -> bool:
        """Whether the latest completion worked. After a failure no traffic may come, so this tries one itself."""
        if not self._is_working:
            try:
                await self.prove()
            except Exception as error:
                log.warning("not ready: %s", error)
        return self._is_working

    async def chat(self, chat: ChatRequest) -> ChatAnswer:
        ranking = await self.rank(chat, self.sampling)
        return ChatAnswer(
            model_input=ranking.model_input.text,
            model_output=ranking.candidates[0].text,
            reward_input=ranking.reward_input,
            model_name=self.spec.name,
            reward=ranking.scores[0],
        )

    async def rank(self, chat: ChatRequest, sampling: Sampling, listener: Listener | None = None) -> Ranking:
        model_input, reward_input = await asyncio.to_thread(self._format, chat, sampling.max_tokens)
        return await self._best_of(chat, model_input, reward_input, sampling, listener)

    async def complete(
        self, prompt: str | list[int], sampling: Sampling, listener: Listener | None = None
    ) -> tuple[list[int], list[Candidate]]:
        """The engine alone. Returns the prompt's ids too."""
        if isinstance(prompt, str):
            prompt = (await asyncio.to_thread(self._vocabulary.head, prompt, self.engine.context_length)).ids
        self._check(prompt, sampling)
        async with self._turn():
            return prompt, await self._generate(prompt, sampling, listener)

    async def profile(self, text: str, input_tokens: int, output_tokens: int) -> Ranking:
        """The work of a chat request at exact lengths."""
        sampling = replace(self.sampling, max_tokens=output_tokens, stop=(), ignore_eos=True)
        self._check_lengths(input_tokens, sampling)
        model_input = await asyncio.to_thread(self._vocabulary.head, text, input_tokens)
        if len(model_input.ids) < input_tokens:
            raise InputError(f"text has {len(model_input.ids)} tokens, fewer than the {input_tokens} asked for")
        return await self._best_of(ChatRequest(), model_input, model_input.text, sampling)

    def _format(self, chat: ChatRequest, reply_tokens: int) -> tuple[Encoded, str]:
        context = self.engine.context_length
        window = min(self.spec.generation_params.max_input_tokens, context - reply_tokens)
        if window < 1:
            raise InputError(f"a reply of {reply_tokens} tokens leaves no room in the model's context of {context}")
        model_input = PromptBuilder(self.spec.formatter, self._vocabulary, window).build(chat)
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
        async with self._turn():
            candidates = await self._generate(model_input.ids, sampling, listener)
            scores = await self.engine.run(lambda: self.ranker.score(chat, reward_input, candidates))
        order = sorted(range(len(candidates)), key=lambda number: -scores[number])
        return Ranking(model_input, reward_input, [candidates[i] for i in order], [scores[i] for i in order])

    async def _generate(
        self, prompt_ids: Sequence[int], sampling: Sampling, listener: Listener | None
    ) -> list[Candidate]:
        with self._metrics.engine_seconds.time():
            candidates = await self.engine.generate(prompt_ids, sampling, listener)
        self._metrics.input_tokens.inc(len(prompt_ids))
        self._metrics.output_tokens.inc(sum(len(candidate.token_ids) for candidate in candidates))
        return candidates

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        with self._metrics.queue_seconds.time():
            await self._turns.acquire()
        try:
            yield
        except Exception as error:
            self._is_working = False
            log.exception("generation failed")
            raise TiltyardError(f"generation failed: {str(error) or type(error).__name__}") from error
        finally:
            self._turns.release()
        self._is_working = True

    def _check(self, prompt_ids: Sequence[int], sampling: Sampling) -> None:
        if not prompt_ids:
            raise InputError("the prompt is empty")
        self._check_lengths(len(prompt_ids), sampling)
        if sampling.temperature > (hottest := self.engine.max_temperature):
            raise InputError(f"temperature {sampling.temperature:g} is above this engine's limit of {hottest:g}")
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
