"""The variants that `tune` tries. They are files on the start's shared server, and have no records."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import cycle, pairwise
from statistics import median

from tiltyard.arena.duel import Duel
from tiltyard.arena.gate import latency_limit
from tiltyard.arena.halving import Outcome, Vote
from tiltyard.errors import RequestFailed, Unavailable
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.judges.battle import BattleJudge
from tiltyard.measurement.client import ServerClient
from tiltyard.pipeline.deployments.chat import reply_at
from tiltyard.pipeline.deployments.specs import variant_of
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.fights import Fights, Reply
from tiltyard.polling import with_retries
from tiltyard.records import claims
from tiltyard.records.claims import Kind, State
from tiltyard.server.spec import VARIANT_FILE
from tiltyard.submission.deployment import variant_path
from tiltyard.submission.messages import Conversation
from tiltyard.submission.names import variants_folder
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.runs import Run
from tiltyard.submission.votes.battle import Battle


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


class Contest(Fights):
    """The search has half of the conversations and the final the other half, so that no luck with them carries over."""

    def __init__(self, job: Job, judge: BattleJudge, max_latency: float | None) -> None:
        super().__init__(job.platform, job.run, judge, job.submission_id, job.platform.settings.battle_concurrency)
        self._job, self._max_latency, self._server = job, max_latency, ""
        chats = list(load_conversations(job.platform.settings.conversations_path).by_key().values())
        random.Random(0).shuffle(chats)
        self._searched, self._held_out = cycle(chats[::2]), chats[1::2] or chats
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._failures: dict[str, list[str]] = defaultdict(list)

    def latency(self, name: str) -> float | None:
        return median(self._seconds[name]) if self._seconds[name] else None

    def latency_limit(self) -> float | None:
        """By default, what the gate would pass beside the start."""
        start = self.latency(self._job.submission_id)
        return self._max_latency or (start and latency_limit(start))

    def round(self, names: list[str], battles: int) -> tuple[list[Vote], dict[str, Outcome]]:
        """Each reply meets two others. That halves the replies needed, and is sound where it only picks variants."""
        votes: list[Vote] = []
        out: dict[str, Outcome] = {}

        def rings() -> Iterator[list[Battle]]:
            while len(votes) < battles and len(left := [name for name in names if name not in out]) > 1:
                # Those with the fewest replies go first, in case the round ends before all have had their turn.
                order = sorted(random.sample(left, len(left)), key=lambda name: len(self._seconds[name]))
                yield self._ring(order[: max(2, battles - len(votes))], next(self._searched))
                out.update({name: why for name in left if (why := self._fault(name, is_last=len(votes) >= battles))})

        for battle in self.fight(rings()):
            if battle.winner and len(votes) < battles:
                votes.append((battle.left, battle.right, battle.winner))
        return votes, out

    def duel(self, one: str, other: str, battles: int, repeats: int) -> Duel:
        """On fresh replies, whatever their latency."""
        duel, conversations = Duel(one), (self._held_out * repeats)[:battles]
        for battle in self.fight(self._ring(random.sample([one, other], 2), each) for each in conversations):
            duel.add(battle.conversation and battle.conversation.key, battle.left, battle.winner)
        return duel

    def _ring(self, names: list[str], conversation: Conversation) -> list[Battle]:
        """The variants stand in a ring, and each meets the next."""
        record = self._job.require_active()
        self._server = str(record.endpoint).removesuffix(variant_path(record.submission_id))
        ring = [*names, names[0]] if len(names) > 2 else names
        return [self._battle(left, right, conversation) for left, right in pairwise(ring)]

    def _reuses_replies(self, name: str) -> bool:
        return True

    def _settle(self, fought: list[Battle]) -> list[Battle]:
        """A variant has no record, so its battles are not stored."""
        return fought

    def _reply(self, name: str, conversation: Conversation) -> Reply:
        """If the server is away, the task fails and is tried again."""
        url = self._server + variant_path(name)

        def timed() -> Reply:
            try:
                if not self._seconds[name]:
                    client.hardware()  # waits until the server has the variant, which is no part of its latency
                started = time.monotonic()
                answer = reply_at(self.platform, url, conversation)
            except Unavailable:
                raise
            except RequestFailed as error:
                self._failures[name].append(str(error))
                return error
            self._seconds[name].append(time.monotonic() - started)
            return answer.model_output.strip()

        with ServerClient(url, self.platform.settings.request_timeout_seconds) as client:
            return with_retries(timed)

    def _fault(self, name: str, *, is_last: bool) -> Outcome | None:
        failures, seconds, limit = self._failures[name], self._seconds[name], self.latency_limit()
        if len(failures) > max(1, len(seconds) / 5):
            return Outcome("failed", len(failures), failures[-1])
        if limit and (len(seconds) >= 5 or (is_last and seconds)) and median(seconds) > limit:
            return Outcome("too_slow", limit)
        return None
