"""One served model: prompt, candidates, reward."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tiltyard import tracing
from tiltyard.errors import ContextExceeded, InputError, TiltyardError
from tiltyard.modeling.grammar import Grammar, Grammars
from tiltyard.modeling.prompt import Prompt, PromptBuilder
from tiltyard.modeling.reasoning import Reasoning
from tiltyard.modeling.tool_calls import PLAIN, CallFormat, CallReader
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.server.engine import Candidate, InferenceEngine, Listener, Sampling
from tiltyard.server.fair_queue import FairQueue
from tiltyard.server.metrics import Metrics, probing
from tiltyard.server.prompting import Prompter
from tiltyard.server.rankers import ChatRewardRanker, LearnedRanker, Ranker
from tiltyard.server.spec import ServerSpec
from tiltyard.submission.generation import MAX_GENERATED_TOKENS
from tiltyard.submission.messages import MAX_TEXT, Conversation
from tiltyard.submission.structure import Structure

log = logging.getLogger(__name__)

GREETING = Conversation.asking("Hello!")
PLAIN_TEXT = Structure()


@dataclass(frozen=True)
class PreparedChat:
    chat: Conversation
    model_input: Prompt
    reward_input: str
    sampling: Sampling
    structure: Structure = PLAIN_TEXT
    call_format: CallFormat = PLAIN


@dataclass(frozen=True)
class Ranking:
    input_tokens: int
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
        prompter: Prompter,
        queue: FairQueue,
        grammars: Grammars,
    ) -> None:
        """The variants of a server have one queue."""
        self.spec = spec
        self.engine = engine
        self.ranker = ranker
        self._params = spec.generation_params.within(engine.context_length)
        self.sampling = Sampling.of_submission(self._params)
        self.metrics = metrics
        self.queue = queue
        self.has_failed = False  # in its latest completion
        self.failed_at = -math.inf
        self._has_answered = False
        self._vocabulary, self._prompter, self._grammars = vocabulary, prompter, grammars
        metrics.in_flight.set_function(lambda: queue.present(spec.name))
        metrics.waiting.set_function(lambda: queue.waiting(spec.name))

    async def prove(self) -> None:
        """Answer a short chat through every part, or raise why not."""
        short = replace(self.sampling, n=min(2, self.sampling.n), max_tokens=min(2, self.sampling.max_tokens))
        with probing():
            await self.rank(await asyncio.to_thread(self.prepare, GREETING, short, {}, bool(self.spec.system_prompt)))

    async def is_ready(self) -> bool:
        """Whether the latest completion worked. After a failure no traffic may come, so this tries one itself."""
        if self.has_failed or not self._has_answered:
            try:
                await self.prove()
            except Exception as error:
                log.warning("not ready: %s", error)
                return False
        return not self.has_failed

    async def rank(self, prepared: PreparedChat, listener: Listener | None = None) -> Ranking:
        """Among several candidates, the one to send is known only at the end, so the listener hears of none."""
        ids, sampling = prepared.model_input.ids, prepared.sampling
        self._check(ids, sampling)
        # The slot lasts through the reward, which would otherwise queue again.
        async with self._slot(ids, sampling):
            candidates = await self._generate(ids, sampling, listener if sampling.n == 1 else None)
            if sampling.grammar:
                candidates = [await self._with_an_answer(prepared, each) for each in candidates]
            elif prepared.structure.has_strict_tool:
                candidates = [await self._with_strict_calls(prepared, each) for each in candidates]
            read = [replace(each, text=each.text_and_calls) for each in candidates]
            with tracing.span("rank", {"tiltyard.candidates": len(read)}):
                scores = await self.engine.run(lambda: self.ranker.score(prepared.chat, prepared.reward_input, read))
        # A reward may like an empty text, but thoughts that came to no answer never win. Nor does unfinished JSON.
        is_unanswered = [
            bool((each.reasoning and not each.text) or (sampling.grammar and each.finish_reason == "length"))
            for each in read
        ]
        order = sorted(range(len(candidates)), key=lambda number: (is_unanswered[number], -scores[number]))
        return Ranking(len(ids), [candidates[i] for i in order], [scores[i] for i in order])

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
        chat = Conversation.asking(model_input.text[-MAX_TEXT:])
        return await self.rank(PreparedChat(chat, Prompt.of(model_input), model_input.text, sampling))

    def prepare(
        self,
        chat: Conversation,
        sampling: Sampling,
        template_kwargs: dict[str, Any],
        keep_whole: bool,
        choices: int = 1,
        structure: Structure = PLAIN_TEXT,
    ) -> PreparedChat:
        """Blocks. With `keep_whole`, only old turns may be cut. `choices` is the fewest candidates that will do.

        A reply longer than the submission's own gets the room that the conversation leaves, and takes none of it.
        """
        context, params = self.engine.context_length, self._params
        window = min(params.max_input_tokens, context - min(sampling.max_tokens, params.max_output_tokens))
        if window < 1 or sampling.max_tokens >= context:
            raise ContextExceeded(
                f"a reply of {sampling.max_tokens} tokens leaves no room in the model's context of {context}", context
            )
        model_input, reasoning, call_format = self._prompter.build(chat, window, keep_whole, template_kwargs, structure)
        grammar = self._grammars.of(structure, call_format, self._prompter.end_words)
        if grammar and sampling.ignore_eos:
            raise InputError("ignore_eos cannot go with a schema, which says where the reply ends")
        max_tokens = min(sampling.max_tokens, context - len(model_input.ids))
        sampling = replace(
            sampling,
            n=max(choices, min(sampling.n, MAX_GENERATED_TOKENS // max_tokens)),
            max_tokens=max_tokens,
            stop=(*sampling.stop, *(() if sampling.ignore_eos else self._prompter.end_words)),
            reasoning=reasoning,
            grammar=grammar,
            call_reader=CallReader(structure.tools, structure.parallel) if structure.tools else None,
        )
        reward_input = self._reward_input(chat, model_input, window)
        return PreparedChat(chat, model_input, reward_input, sampling, structure, call_format)

    async def _with_an_answer(self, prepared: PreparedChat, candidate: Candidate) -> Candidate:
        """A model may end its turn inside its thoughts, where no grammar holds. They are then closed for it."""
        sampling = prepared.sampling
        if not sampling.reasoning.opened or candidate.text_and_calls or candidate.finish_reason == "length":
            return candidate
        thought = (
            candidate.token_ids[:-1] + self._vocabulary.encode_as_written(sampling.reasoning.opened.closings[0]).ids
        )
        if (room := sampling.max_tokens - len(thought)) < 1:
            return replace(candidate, finish_reason="length")
        answering = replace(sampling, n=1, max_tokens=room, reasoning=Reasoning())
        [answer] = await self._generate(prepared.model_input.ids + thought, answering, None)
        return replace(answer, reasoning=candidate.reasoning, token_ids=thought + answer.token_ids)

    async def _with_strict_calls(self, prepared: PreparedChat, candidate: Candidate) -> Candidate:
        """A model that may also answer in text writes calls freely. If one breaks a strict schema, it tries again."""
        functions = {function.name: function for function in prepared.structure.callable}

        def second_grammar() -> Grammar | None:
            calls = [(functions[call.name], call) for call in candidate.tool_calls]
            if all(not each.strict or self._grammars.fits(each, call) for each, call in calls):
                return None
            called = tuple({each.name: each for each, _ in calls}.values())
            forced = replace(prepared.structure, callable=called, must_call=True)
            return self._grammars.of(forced, prepared.call_format, self._prompter.end_words)

        if not (grammar := await asyncio.to_thread(second_grammar)):
            return candidate
        [again] = await self._generate(prepared.model_input.ids, replace(prepared.sampling, n=1, grammar=grammar), None)
        token_ids = candidate.token_ids + again.token_ids
        return replace(candidate, tool_calls=again.tool_calls, finish_reason=again.finish_reason, token_ids=token_ids)

    def _reward_input(self, chat: Conversation, model_input: Prompt, window: int) -> str:
        spec = self.spec
        if isinstance(self.ranker, LearnedRanker):
            return ""
        if isinstance(self.ranker, ChatRewardRanker):
            return self.ranker.chat.opening(chat.after(spec.system_prompt), window)
        if spec.reward_formatter == spec.formatter:
            return model_input.text
        return PromptBuilder(spec.reward_formatter, self._vocabulary, window, spec.system_prompt).build(chat).text

    async def _generate(
        self, prompt_ids: Sequence[int], sampling: Sampling, listener: Listener | None
    ) -> list[Candidate]:
        metrics, spec = self.metrics.traffic, self.spec
        listener = listener and _timed(listener, metrics.first_token_seconds.observe)
        asked = {"gen_ai.request.model": spec.name, "tiltyard.engine": spec.engine, "tiltyard.candidates": sampling.n}
        with tracing.span("generate", asked), metrics.engine_seconds.time():
            candidates = await self.engine.generate(prompt_ids, sampling, listener, spec.adapter)
            output_tokens = sum(len(candidate.token_ids) for candidate in candidates)
            tracing.note({"gen_ai.usage.input_tokens": len(prompt_ids), "gen_ai.usage.output_tokens": output_tokens})
        metrics.input_tokens.inc(len(prompt_ids))
        metrics.output_tokens.inc(output_tokens)
        return candidates

    @asynccontextmanager
    async def _slot(self, prompt_ids: Sequence[int], sampling: Sampling) -> AsyncIterator[None]:
        arrived, tokens = time.perf_counter(), len(prompt_ids) + sampling.n * sampling.max_tokens
        async with AsyncExitStack() as held:
            with tracing.span("queue"):
                await held.enter_async_context(self.queue.slot(self.spec.name, tokens))
            self.metrics.traffic.queue_seconds.observe(time.perf_counter() - arrived)
            try:
                yield
            except InputError:
                raise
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
            raise ContextExceeded(
                f"the prompt leaves no room for a reply in the model's context of {context} tokens", context
            )
        if input_tokens + sampling.max_tokens > context:
            raise ContextExceeded(
                f"{input_tokens} tokens in and {sampling.max_tokens} out exceed the model's context of {context}",
                context,
            )
        if sampling.n > 1 and sampling.n * sampling.max_tokens > MAX_GENERATED_TOKENS:
            raise InputError(
                f"{sampling.n} candidates of {sampling.max_tokens} tokens exceed {MAX_GENERATED_TOKENS} a request"
            )


def _timed(listener: Listener, observe: Callable[[float], None]) -> Listener:
    """`observe` gets the seconds until the first token."""
    started, has_begun = time.perf_counter(), False

    def listen(number: int, text: str, reasoning: str = "") -> None:
        nonlocal has_begun
        if not has_begun:
            has_begun = True
            observe(time.perf_counter() - started)
        listener(number, text, reasoning)

    return listen


def _after(earlier: int, listener: Listener, number: int, text: str, reasoning: str = "") -> None:
    listener(earlier + number, text, reasoning)
