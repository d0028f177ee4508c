"""Judges the texts of many requests together, in passes so short that no request waits long behind another."""

import asyncio
import heapq
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice, zip_longest

from tiltyard.errors import Overloaded
from tiltyard.judges.bodies import Case, Ruling
from tiltyard.judges.family_friendly.assessment import Assessment
from tiltyard.judges.family_friendly.passages import overlapping
from tiltyard.submission.scores.judge_spec import JudgeSpec

MAX_REQUESTS = 512
PASS_CHARACTERS = 4_000
PIECE_CHARACTERS = 1_500  # a longer text is judged in pieces
OVERLAP_CHARACTERS = 200
STUCK_SECONDS = 120
_LEAST_COST = 20  # a short text costs more than its characters
_MOST_CONTEXT_COST = 200  # only part of a long context is read


@dataclass(order=True)
class _Piece:
    turn: int  # the lowest goes first
    cost: int = field(compare=False)
    spec: JudgeSpec = field(compare=False)
    text: str = field(compare=False)
    context: str = field(compare=False)
    ruling: Future[Ruling] = field(compare=False, default_factory=Future)


class Batcher:
    """Requests share the judge equally, by self-clocked fair queueing.

    A piece's turn is the turn that was being judged when its request came, plus that request's cost up to the piece.
    So a sentence overtakes the rest of a long request, and the long one still moves on.
    """

    def __init__(self, rule: Callable[[Case], Ruling]) -> None:
        """`rule` is called from one thread."""
        self._rule, self._thread, self._lock = rule, ThreadPoolExecutor(1, "judge"), threading.Lock()
        self._waiting: list[_Piece] = []
        self._turn = self._requests = 0
        self._busy_since: float | None = None

    @property
    def is_stuck(self) -> bool:
        return (since := self._busy_since) is not None and time.monotonic() - since > STUCK_SECONDS

    async def judge(self, case: Case) -> Ruling:
        """Once this is cancelled or has failed, what is left of the case is dropped."""
        if self._requests >= MAX_REQUESTS:
            raise Overloaded(f"{MAX_REQUESTS} requests are waiting for the judge")
        by_text = [list(overlapping(text, PIECE_CHARACTERS, OVERLAP_CHARACTERS)) for text in case.texts]
        paired = zip(by_text, case.contexts or [""] * len(case.texts), strict=True)
        # A context is for a text's opening.
        asked = [pair for texts, context in paired for pair in zip_longest(texts, [context], fillvalue="")]
        pieces = self._enqueue(case.spec, asked or [("", "")])  # a case without texts asks for the judge's name
        self._requests += 1
        try:
            rulings = [await asyncio.wrap_future(piece.ruling) for piece in pieces]
        finally:
            self._requests -= 1
            for piece in pieces:
                piece.ruling.cancel()
        verdicts = (ruling.verdicts[0] for ruling in rulings)
        joined = [_worst(list(islice(verdicts, len(texts)))) for texts in by_text]
        return rulings[0].model_copy(update={"verdicts": joined})

    def _enqueue(self, spec: JudgeSpec, asked: list[tuple[str, str]]) -> list[_Piece]:
        with self._lock:
            pieces, turn = [], self._turn
            for text, context in asked:
                cost = _LEAST_COST + len(text) + min(len(context), _MOST_CONTEXT_COST)
                pieces.append(_Piece(turn := turn + cost, cost, spec, text, context))
                heapq.heappush(self._waiting, pieces[-1])
        self._thread.submit(self._work)
        return pieces

    def _work(self) -> None:
        while pieces := self._next_pass():
            self._busy_since = time.monotonic()
            self._judge(pieces)
        self._busy_since = None

    def _next_pass(self) -> list[_Piece]:
        pieces: list[_Piece] = []
        room = PASS_CHARACTERS
        with self._lock:
            while self._waiting:
                piece = self._waiting[0]
                if pieces and (piece.cost > room or piece.spec != pieces[0].spec):
                    break
                if heapq.heappop(self._waiting).ruling.set_running_or_notify_cancel():
                    pieces.append(piece)
                    self._turn, room = piece.turn, room - piece.cost
        return pieces

    def _judge(self, pieces: list[_Piece]) -> None:
        texts, contexts = [piece.text for piece in pieces], [piece.context for piece in pieces]
        try:
            # Not validated, as a pass may hold more texts than one request may.
            ruling = self._rule(Case.model_construct(spec=pieces[0].spec, texts=texts, contexts=contexts))
            verdicts = list(zip(pieces, ruling.verdicts, strict=True))
        except Exception as error:
            if len(pieces) == 1:
                return pieces[0].ruling.set_exception(error)
            for piece in pieces:  # so that only the one to blame fails
                self._judge([piece])
        else:
            for piece, verdict in verdicts:
                piece.ruling.set_result(ruling.model_copy(update={"verdicts": [verdict]}))


def _worst(verdicts: Sequence[Assessment]) -> Assessment:
    """Of one text, from those of its pieces."""
    ordered = sorted(verdicts, key=lambda each: each.score)
    highest = dict(sorted(pair for each in ordered for pair in each.risks.items()))
    offended = dict.fromkeys(category for each in ordered for category in each.categories)
    return ordered[0].model_copy(update={"categories": list(offended), "risks": highest})
