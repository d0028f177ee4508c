"""The variants that `tune` tries. They are files on the start's shared server, and have no records."""

import random
import time
from collections import defaultdict
from collections.abc import Mapping
from itertools import cycle
from statistics import median

from tiltyard.arena.duel import Duel
from tiltyard.arena.gate import latency_limit
from tiltyard.arena.halving import Vote
from tiltyard.errors import TiltyardError
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.judges.battle import BattleJudge
from tiltyard.measurement.client import RequestFailed, ServerClient, Unavailable
from tiltyard.pipeline.deployments.specs import variant_of
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.judged_fights import in_turn, require_few_failures, winner_of
from tiltyard.polling import with_retries
from tiltyard.records import claims
from tiltyard.records.claims import Kind, State
from tiltyard.server.spec import VARIANT_FILE
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.deployment import variant_path
from tiltyard.submission.names import variants_folder
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.runs import Run
from tiltyard.submission.votes.battle import Winner


def publish(job: Job, requests: Mapping[str, SubmissionRequest]) -> None:
    record = job.require_active()
    folders = {name: f"{variants_folder(str(record.deployment_id))}/{name}.{job.run.key}" for name in requests}
    with job.platform.db.write() as db:
        for folder in folders.values():
            claims.add(db, job.submission_id, job.run, kind=Kind.TRIAL, name=folder, state=State.HELD)
    for name, request in requests.items():
        variant = variant_of(record.replace(submission_id=name).with_request(request))
        job.platform.store.write(f"{folders[name]}/{VARIANT_FILE}", variant.model_dump_json().encode())


def remove(platform: Platform, run: Run) -> None:
    """Reconcile removes those of a run that never got here."""
    for file in platform.store.files("variants"):
        if (folder := file.key.rpartition("/")[0]).endswith(f".{run.key}"):
            platform.store.delete(folder)
    with platform.db.write() as db:
        claims.release(db, claims.of_run(db, run))


class Contest:
    """The search has half of the conversations and the final the other half, so that no luck with them carries over."""

    def __init__(self, job: Job, judge: BattleJudge, max_latency: float | None) -> None:
        self._job, self._judge, self._max_latency = job, judge, max_latency
        chats = list(load_conversations(job.platform.settings.conversations_path).by_key().values())
        random.Random(0).shuffle(chats)
        self._searched, self._held_out = cycle(chats[::2]), chats[1::2] or chats
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._failures: dict[str, list[str]] = defaultdict(list)
        self._battles = 0
        self.unjudged: list[str] = []  # the cause of each battle without a vote

    def latency(self, name: str) -> float | None:
        return median(self._seconds[name]) if self._seconds[name] else None

    def latency_limit(self) -> float | None:
        """By default, what the gate would pass beside the start."""
        start = self.latency(self._job.submission_id)
        return self._max_latency or (start and latency_limit(start))

    def round(self, names: list[str], battles: int) -> tuple[list[Vote], dict[str, str]]:
        """Each reply meets two others. That halves the replies needed, and is sound where it only picks variants."""
        votes: list[Vote] = []
        out: dict[str, str] = {}
        while len(votes) < battles and len(left := [name for name in names if name not in out]) > 1:
            # Those with the fewest replies go first, in case the round ends before all have had their turn.
            order = sorted(random.sample(left, len(left)), key=lambda name: len(self._seconds[name]))
            fought = self._bout(order[: max(2, battles - len(votes))], next(self._searched))
            votes += [(one, other, winner) for one, other, winner in fought if winner][: battles - len(votes)]
            out |= {name: cause for name in left if (cause := self._fault(name, is_last=len(votes) >= battles))}
        return votes, out

    def duel(self, one: str, other: str, battles: int, repeats: int) -> Duel:
        """On fresh replies, whatever their latency."""
        duel = Duel(one)
        for conversation in (self._held_out * repeats)[:battles]:
            for left, _, winner in self._bout(random.sample([one, other], 2), conversation):
                duel.add(conversation.key, left, winner)
        return duel

    def _bout(self, names: list[str], conversation: ChatRequest) -> list[tuple[str, str, Winner | None]]:
        """One conversation. The variants stand in a ring, and each meets the next."""
        record = self._job.require_active()
        server = str(record.endpoint).removesuffix(variant_path(record.submission_id))
        replies = in_turn(self._job, lambda name: self._reply(server, name, conversation), names)
        ring = list(zip(names, replies, strict=True))

        def judged(pair: tuple[tuple[str, str | None], ...]) -> tuple[str, str, Winner | None]:
            (left, left_reply), (right, right_reply) = pair
            try:
                return left, right, winner_of(self._judge, conversation, left_reply, right_reply)
            except TiltyardError as error:
                self.unjudged.append(str(error))
                return left, right, None

        pairs = list(zip(ring, ring[1:] + ring[:1] if len(ring) > 2 else ring[1:], strict=False))
        fought = in_turn(self._job, judged, pairs)
        self._battles += len(fought)
        require_few_failures(self.unjudged, self._battles)
        return fought

    def _reply(self, server: str, name: str, conversation: ChatRequest) -> str | None:
        """None if the variant failed. If the server is away, the task fails and is tried again."""

        def timed() -> str | None:
            try:
                if not self._seconds[name]:
                    client.hardware()  # waits until the server has the variant, which is no part of its latency
                started = time.monotonic()
                answer = client.chat(conversation)
            except Unavailable:
                raise
            except RequestFailed as error:
                self._failures[name].append(str(error))
                return None
            self._seconds[name].append(time.monotonic() - started)
            return answer.model_output.strip()

        with ServerClient(server + variant_path(name), self._job.platform.settings.request_timeout_seconds) as client:
            return with_retries(timed)

    def _fault(self, name: str, *, is_last: bool) -> str | None:
        failures, seconds, limit = self._failures[name], self._seconds[name], self.latency_limit()
        if len(failures) > max(1, len(seconds) / 5):
            return f"it failed {len(failures)} requests: {failures[-1]}"
        if limit and (len(seconds) >= 5 or (is_last and seconds)) and median(seconds) > limit:
            return f"its median latency is above the limit of {limit:.3g} s"
        return None
