"""Lets an app have only those replies, or sentences of a stream, that the family-friendly judge has passed."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from tiltyard.errors import RequestFailed
from tiltyard.gateway.sentences import LOOK_BACK, end_of_sentences, passage, readings
from tiltyard.judges.family_friendly.assessment import Assessment
from tiltyard.router.answer import TEXT_PARTS, Answer, Document
from tiltyard.router.router import Ask, Attempt, total_usage
from tiltyard.submission.guard import StoppedReply
from tiltyard.submission.messages import paragraphs
from tiltyard.tracing import Interruption


@dataclass(frozen=True)
class Guard:
    """For one request."""

    assess: Callable[[Sequence[str], Sequence[str]], Awaitable[list[Assessment]]]
    safe_text: str
    context: str = ""  # the user's turn that the reply answers

    async def screen(self, attempt: Attempt, ask: Ask, body: Document) -> None:
        """Fills in the attempt's answer, from one draft of the model or from two."""
        if "messages" in body:
            body = body | {"include_runners_up": True}
        drafts = [first := _Draft(self, attempt, body)]
        await first.write(ask)
        if unanswered := first.stopped - attempt.answer.choices.keys():
            drafts.append(second := _Draft(self, attempt, _reseeded(body), only=unanswered))
            try:
                await second.write(ask)
            except RequestFailed:  # the first reply was stopped, and that is what the app is told
                if unanswered & attempt.answer.choices.keys():
                    raise
        if unfinished := [index for index in first.answer.choices if not any(index in each.sent for each in drafts)]:
            attempt.guard = "filtered"
            await attempt.answer.add(first.event([self._safe_choice(attempt.answer, index) for index in unfinished]))
        if any("usage" in each.answer.fields for each in drafts):
            attempt.answer.fields["usage"] = total_usage([each.answer for each in drafts])

    async def judge(self, said: Sequence[tuple[str, str]]) -> list[Assessment]:
        """Each text comes with its context. There is a verdict for each way in which an app may show it."""
        asked = [(reading, context) for text, context in said for reading in readings(text)]
        return await self.assess(*zip(*asked, strict=True)) if asked else []

    async def detail_of(self, error: RequestFailed) -> str:
        """A provider's refusal may quote its model, such as a tool call that it could not parse."""
        verdicts = await self.judge([(error.detail, "")])
        return error.detail if all(verdict.family_friendly for verdict in verdicts) else error.summary

    def _safe_choice(self, shown: Answer, index: int) -> Document:
        gap = "\n\n" if _shown(shown, index, "content") else ""
        return {"index": index, "delta": {"content": gap + self.safe_text}, "finish_reason": "content_filter"}


class _NothingLeft(Interruption):
    """Raised by a stream's listener, so that the model stops writing."""


class _Draft:
    """One try of the model. What passes is added to the attempt's answer, which is all that the app sees."""

    def __init__(self, guard: Guard, attempt: Attempt, body: Document, only: set[int] | None = None) -> None:
        self._guard, self._attempt, self._body, self._only = guard, attempt, body, only
        self.answer = Answer(self._hear if attempt.answer.listener else None)
        self.sent: set[int] = set()  # the choices that passed to their end
        self.stopped: set[int] = set()

    async def write(self, ask: Ask) -> None:
        with suppress(_NothingLeft):
            await ask(self._body, self.answer)
        # An empty reply would always pass, and is no answer.
        runners_up = (each for each in self.answer.fields.get("runners_up", ()) if _has_answer(each["message"]))
        for index in sorted(filter(self._is_open, self.answer.choices)):
            await self._finish(index, runners_up)

    def event(self, choices: list[Document]) -> Document:
        return self.answer.fields | {"choices": choices}

    def _is_open(self, index: int) -> bool:
        return index not in self.stopped and (self._only is None or index in self._only)

    async def _hear(self, chunk: Document) -> None:
        for choice in chunk["choices"]:
            # A choice's end waits for the answer's, which may bring runners-up.
            if self._is_open(choice["index"]) and not (choice["finish_reason"] or "message" in choice):
                await self._send_sentences(choice["index"])
        is_only_choice = self._body["n"] == 1 and not isinstance(self._body.get("prompt"), list)
        if self.stopped and is_only_choice:
            raise _NothingLeft

    async def _send_sentences(self, index: int) -> None:
        message, starts = self.answer.choices[index]["message"], self._starts(index)
        ends = {part: end_of_sentences(message.get(part, ""), start) for part, start in starts.items()}
        if ends == starts:
            return
        if ends["content"] > starts["content"]:  # thoughts come first, so they have ended
            ends["reasoning_content"] = len(message.get("reasoning_content", ""))
        so_far = {part: message.get(part, "")[:end] for part, end in ends.items()}
        if await self._passes(so_far, starts):
            await self._send(index, {"delta": _after(so_far, starts)}, None)
        else:
            self.stopped.add(index)

    async def _finish(self, index: int, runners_up: Iterator[Document]) -> None:
        """Tool calls go only now, as half of one means nothing."""
        has_begun, starts = index in self._attempt.answer.choices, self._starts(index)
        for choice in chain([self.answer.choices[index]], () if has_begun else runners_up):
            if await self._passes(message := choice["message"], starts):
                said = {"delta": message | _after(message, starts)} if has_begun else {"message": message}
                await self._send(index, said, choice["finish_reason"])
                self.sent.add(index)
                return
        self.stopped.add(index)

    async def _passes(self, message: Document, starts: dict[str, int]) -> bool:
        """Whether all that it has after `starts` is friendly. Otherwise it is kept for the operators."""
        new = [part for part, text in _after(message, starts).items() if text.strip()]
        calls = [_call_text(call["function"]) for call in message.get("tool_calls", ())]
        # The judge would take a later passage for the reply's opening, and a kind reply may end on a bright note.
        contexts = {"content": self._guard.context} if starts["content"] <= LOOK_BACK else {}
        said = [(passage(message[part], starts[part]), contexts.get(part, "")) for part in new]
        verdicts = await self._guard.judge(said + [(call, "") for call in calls])
        if all(verdict.family_friendly for verdict in verdicts):
            self._attempt.guard = self._attempt.guard or "passed"
            return True
        self._attempt.guard = "replaced"  # unless nothing passes in its place
        self._attempt.stopped.append(
            StoppedReply(
                submission_id=self._attempt.submission_id,
                text=paragraphs(*map(message.get, ("reasoning_content", "content", "refusal")), *calls).strip(),
                categories=list(dict.fromkeys(name for verdict in verdicts for name in verdict.categories)),
            )
        )
        return False

    def _starts(self, index: int) -> dict[str, int]:
        """How much of each part the app has."""
        return {part: len(_shown(self._attempt.answer, index, part)) for part in TEXT_PARTS}

    async def _send(self, index: int, said: Document, finish_reason: str | None) -> None:
        await self._attempt.answer.add(self.event([{"index": index, **said, "finish_reason": finish_reason}]))


def _shown(answer: Answer, index: int, part: str) -> str:
    return answer.choices[index]["message"].get(part, "") if index in answer.choices else ""


def _after(message: Document, starts: dict[str, int]) -> dict[str, str]:
    return {part: (message.get(part) or "")[start:] for part, start in starts.items()}


def _call_text(function: Document) -> str:
    return f"{function.get('name', '')} {function.get('arguments', '')}"


def _has_answer(message: Document) -> bool:
    return bool((message["content"] or "").strip() or message.get("tool_calls"))


def _reseeded(body: Document) -> Document:
    """The same seed would give the same reply. Candidates take the seeds just above it, so this goes far off."""
    return body | {"seed": body["seed"] ^ 2**30} if "seed" in body else body
