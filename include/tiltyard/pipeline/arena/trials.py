"""The variants that `tune` tries. They are files on the start's shared server, and have no records."""

import random
import time
from collections import defaultdict
from collections.abc import Mapping
from statistics import median

from tiltyard.arena.halving import Vote
from tiltyard.errors import TransientError
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.judges.battle import BattleJudge
from tiltyard.measurement.client import RequestFailed, ServerClient
from tiltyard.pipeline.arena.judged_fights import MAX_BARREN_ROUNDS, in_turn
from tiltyard.pipeline.deployments.specs import variant_of
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.records import claims
from tiltyard.records.claims import Kind, State
from tiltyard.server.spec import VARIANT_FILE
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.deployment import variant_path
from tiltyard.submission.names import variants_folder
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.runs import Run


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
    def __init__(self, job: Job, judge: BattleJudge, max_latency: float | None) -> None:
        self._job, self._judge, self._max_latency = job, judge, max_latency
        self._conversations = load_conversations(job.platform.settings.conversations_path).chats
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._failures: dict[str, list[str]] = defaultdict(list)

    def latency(self, name: str) -> float | None:
        return median(self._seconds[name]) if self._seconds[name] else None

    def round(self, names: list[str], battles: int) -> tuple[list[Vote], dict[str, str]]:
        """Each reply meets two others. That halves the replies needed, and is sound where it only picks variants."""
        votes: list[Vote] = []
        out: dict[str, str] = {}
        barren = 0
        while len(votes) < battles and len(left := [name for name in names if name not in out]) > 1:
            # Those with the fewest replies go first, in case the round ends before all have had their turn.
            order = sorted(random.sample(left, len(left)), key=lambda name: len(self._seconds[name]))
            fought = self._bout(order[: max(2, battles - len(votes))])[: battles - len(votes)]
            votes += fought
            out |= {name: cause for name in left if (cause := self._fault(name, is_last=len(votes) >= battles))}
            if (barren := 0 if fought else barren + 1) > MAX_BARREN_ROUNDS:
                raise TransientError(f"no battle finished in {barren} tries")
        return votes, out

    def duel(self, one: str, other: str, battles: int) -> list[Vote]:
        """On fresh replies, whatever their latency."""
        votes: list[Vote] = []
        for _ in range(battles):
            votes += self._bout(random.sample([one, other], 2))
        if not votes:
            raise TransientError(
                f"no battle of the final finished: {[*self._failures[one], *self._failures[other]][-1:]}"
            )
        return votes

    def _bout(self, names: list[str]) -> list[Vote]:
        """One conversation. The variants stand in a ring, and each meets the next."""
        record, conversation = self._job.require_active(), random.choice(self._conversations)
        server = str(record.endpoint).removesuffix(variant_path(record.submission_id))
        replies = in_turn(self._job, lambda name: self._reply(server, name, conversation), names)
        ring = [(name, reply) for name, reply in zip(names, replies, strict=True) if reply is not None]
        if not ring:
            raise TransientError(f"no variant answered: {self._failures[names[0]][-1]}")

        def judged(pair: tuple[tuple[str, str], tuple[str, str]]) -> Vote | None:
            (left, left_reply), (right, right_reply) = pair
            try:
                return left, right, self._judge.prefer(conversation, left_reply, right_reply)
            except TransientError:
                return None

        pairs = list(zip(ring, ring[1:] + ring[:1] if len(ring) > 2 else ring[1:], strict=False))
        return [vote for vote in in_turn(self._job, judged, pairs) if vote]

    def _reply(self, server: str, name: str, conversation: ChatRequest) -> str | None:
        with ServerClient(server + variant_path(name), self._job.platform.settings.request_timeout_seconds) as client:
            try:
                if not self._seconds[name]:
                    client.hardware()  # waits until the server has the variant, which is no part of its latency
                started = time.monotonic()
                answer = client.chat(conversation)
            except RequestFailed as error:
                self._failures[name].append(str(error))
                return None
        self._seconds[name].append(time.monotonic() - started)
        return answer.model_output.strip()

    def _fault(self, name: str, *, is_last: bool) -> str | None:
        failures, seconds = self._failures[name], self._seconds[name]
        if len(failures) > max(1, len(seconds) / 5):
            return f"it failed {len(failures)} requests: {failures[-1]}"
        if self._max_latency and (len(seconds) >= 5 or (is_last and seconds)) and median(seconds) > self._max_latency:
            return f"its median latency is above the limit of {self._max_latency:g} s"
        return None
