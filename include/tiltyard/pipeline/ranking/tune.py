"""Which sampling settings and format are best?"""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import cycle, pairwise
from statistics import median
from typing import Any

from sqlalchemy import Connection

from tiltyard.arena import halving
from tiltyard.arena.duel import MOST_REPEATS, Duel
from tiltyard.arena.gate import latency_limit
from tiltyard.arena.halving import Outcome, Vote
from tiltyard.arena.sequential import Gap
from tiltyard.errors import InputError, RequestFailed, TiltyardError, Unavailable
from tiltyard.evaluation.conversations import ConversationSet
from tiltyard.judges.battle import BattleJudge
from tiltyard.measurement.client import ServerClient
from tiltyard.pipeline.deployments.chat import reply_at
from tiltyard.pipeline.deployments.specs import variant_of
from tiltyard.pipeline.deployments.waking import keep_awake
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import judge, rating
from tiltyard.pipeline.ranking.fights import Fights, Reply
from tiltyard.pipeline.ranking.match import Terms, allowed_judge, allowed_set, conversations_of, match_of
from tiltyard.pipeline.rights import require_modest, require_owner, usual_limit
from tiltyard.pipeline.rollout.registration import register
from tiltyard.pipeline.step import planned
from tiltyard.polling import with_retries
from tiltyard.records import claims, deployments, studies, submissions
from tiltyard.records.claims import Kind, State
from tiltyard.records.matches import Match
from tiltyard.server.spec import VARIANT_FILE
from tiltyard.settings import Settings
from tiltyard.submission.deployment import variant_path
from tiltyard.submission.kinds import Checkpoint
from tiltyard.submission.messages import Conversation
from tiltyard.submission.names import variants_folder
from tiltyard.submission.record import Record
from tiltyard.submission.request import SubmissionRequest, edit_request
from tiltyard.submission.runs import Run, dag_id
from tiltyard.submission.search_space import variants_of
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.judge_names import PEOPLE
from tiltyard.submission.votes.study import TuneConf, TunedVariant, TuneResult
from tiltyard.validation import brief, counted, parse

_DEFAULT_BATTLES = 16_000

Variants = list[tuple[dict[str, Any], SubmissionRequest]]


def allowed_tuning(db: Connection, settings: Settings, user: str, conf: TuneConf) -> Terms:
    start, variants, _ = _plan(db, settings, user, conf)
    if (name := allowed_judge(db, settings, user, conf.judge)) == PEOPLE:
        raise InputError(
            "people cannot judge a search, which takes too many votes. Train a judge on their votes instead"
        )
    params = [start.generation_params, *(request.generation_params for _, request in variants)]
    judge.require_fair_judge(db, name, start, max(each.candidates for each in params))
    return Terms(start, start, name, allowed_set(db, settings, user, conf))


def _plan(db: Connection, settings: Settings, user: str, conf: TuneConf) -> tuple[Record, Variants, int]:
    """The start, the variants to try and the battles to spend."""
    require_owner(settings, user, start := submissions.named(db, conf.submission_id))
    require_modest(settings, user, "battles", conf.battles, settings.battle_budget)
    if not isinstance(start.kind, Checkpoint):
        kind = "a blend" if start.is_blend else "a provider's model"
        raise InputError(f"{start.submission_id} is {kind}; tune a live model that has a server here")
    if not start.is_live:
        raise InputError(f"{start.submission_id} is {start.status}; tune a live model")
    variants = variants_of(start, conf.space)
    deployment = deployments.get(db, start.deployment_id)
    if deployment is None or deployment.dedicated:
        raise InputError(f"{start.submission_id} shares its server with no variant; resubmit it with dedicated=false")
    for edits, request in variants:
        if request.generation_params.cached_tokens > (limit := deployment.limits.request_tokens):
            raise InputError(
                f"the variant {brief(edits)} needs a cache of {request.generation_params.cached_tokens:,} tokens, and "
                f"this server allows {limit:,}; submit that variant, and tune from it"
            )
    least = halving.least_battles(len(variants) + 1)
    budget = conf.battles or max(least, min(_DEFAULT_BATTLES, usual_limit(settings.battle_budget)))
    if budget < least:
        raise InputError(f"{len(variants)} variants and the start need at least {least} battles, not {budget}")
    return start, variants, budget


def check(platform: Platform, run: Run) -> str:
    match = _match(platform, run)
    judge.require_at_hand(platform, str(match.judge))
    return match.new_id


def _match(platform: Platform, run: Run) -> Match:
    return match_of(
        platform, run, lambda db: allowed_tuning(db, platform.settings, run.user, parse(TuneConf, run.conf))
    )


def search(job: Job) -> None:
    """A second try begins again."""
    with keep_awake(job.platform, [job.submission_id]):
        _search(job)


def _search(job: Job) -> None:
    platform, conf = job.platform, parse(TuneConf, job.run.conf | {"submission_id": job.submission_id})
    with platform.db.read() as db:
        start, variants, budget = _plan(db, platform.settings, job.run.user, conf)
    names = [f"trial-{job.run.key}-{number}" for number in range(len(variants))]
    edits: dict[str, dict[str, Any]] = {name: each for name, (each, _) in zip(names, variants, strict=True)} | {
        job.submission_id: {}
    }
    requests = {name: request for name, (_, request) in zip(names, variants, strict=True)}
    match = _match(platform, job.run)
    voter = judge.load_battle_judge(platform, match.judge)
    contest = Contest(job, voter, conversations_of(platform, match), conf.max_latency)
    _publish(job, requests)

    final = max(1, int(budget * halving.FINAL_SHARE))
    found = halving.search(_differences({**requests, job.submission_id: start}), budget - final, contest.round)
    gain, duel, notes = Gap(0, 0, 0), Duel(found.best), ["No variant beat the start in the search."]
    if found.best != job.submission_id:
        is_greedy = start.is_greedy and start.with_request(requests[found.best]).is_greedy
        duel = contest.duel(found.best, job.submission_id, final, 1 if is_greedy else MOST_REPEATS)
        gain = duel.fixed_gap()
        sample = f"{counted(duel.battles, 'battle')} on {counted(duel.conversations, 'fresh conversation')}"
        notes = [f"The gain is from {sample}{'' if gain.low > 0 else ', which do not show it to be above 0'}."]
        if gain.gap < 0 <= gain.high:
            notes.append("The pick trailed the start there, though not clearly. Compare the two before you promote it.")
        if gain.high < 0 and not found.left[job.submission_id].is_fault:
            notes = [f"The search's pick lost to the start by {-gain.gap:.0f} points, in {sample}."]
            found.left[found.best], found.best, gain = Outcome("lost_final"), job.submission_id, Gap(0, 0, 0)
    if contest.unjudged:
        notes.append(f"{counted(len(contest.unjudged), 'battle')} got no vote: {contest.unjudged[-1]}")
    notes.append(rating.fit_for_readers(platform).standing_of(voter.name).in_words)

    battles = Counter(name for left, right, _ in found.votes for name in (left, right))
    outcomes = found.left | {found.best: Outcome("won")}
    table = [
        TunedVariant(
            settings=settings,
            rating=found.ratings[name] - found.ratings[job.submission_id],
            battles=battles[name],
            latency=contest.latency(name),
            fate=outcomes[name].fate,
            outcome=str(outcomes[name]),
        )
        for name, settings in edits.items()
    ]
    result = TuneResult(
        start=job.submission_id,
        winner=job.submission_id,
        settings=edits[found.best],
        gain=gain.gap,
        low=gain.low,
        high=gain.high,
        battles=len(found.votes) + duel.battles,
        variants=sorted(table, key=lambda each: (each.fate != "won", -each.rating)),
        notes=notes,
        judge=voter.name,
        dataset=match.dataset,
    )
    with platform.db.append() as db:
        studies.save(db, job.run, result)


def winner_to_submit(job: Job) -> list[dict[str, Any]]:
    """As arguments of TriggerDagRunOperator. The request is in its record, as Airflow would render a conf as Jinja."""
    result, start = stored_result(job.platform, job.run), job.record()
    if not result.settings:
        return []
    same_weights = {"revision": start.revision, "base_revision": start.base_revision if start.base_repo else None}
    if result.settings.get("best_of", start.best_of) > 1 and (version := planned(start).learned_reward):
        same_weights["reward_repo"] = version
    named = {
        "model_name": f"{start.model_name[:150]} tuned {job.run.key[:4]}",
        "experiment": start.experiment or f"tune {start.submission_id}",
    }
    request = edit_request(edit_request(start.asked, result.settings), same_weights | named)
    winner = register(job.platform, f"tune__{job.run.key}", request, job.run.user, start.kept_defaults)
    with job.platform.db.append() as db:
        studies.save(db, job.run, result.model_copy(update={"winner": winner.submission_id}))
    return [{"trigger_dag_id": dag_id("submission"), "trigger_run_id": winner.run_id}]


def report(platform: Platform, run: Run) -> TuneResult:
    result = stored_result(platform, run)
    with platform.db.read() as db:
        if not (winner := submissions.get(db, result.winner)).is_live:
            raise TiltyardError(f"the winner, {result.winner}, is {winner.status}: {winner.status_reason}")
    return result


def stored_result(platform: Platform, run: Run) -> TuneResult:
    with platform.db.read() as db:
        return studies.find(db, TuneResult, run_key=run.key)[run.key]


def _differences(requests: Mapping[str, SubmissionRequest | Record]) -> dict[str, dict[str, Any]]:
    """Each one's values of the settings that vary. A format is one setting, however many templates it has."""

    def settings(request: SubmissionRequest | Record) -> dict[str, Any]:
        return dict(request.generation_params) | {
            "system_prompt": request.system_prompt or "",
            "formatter": request.formatter,
            "chat_template_kwargs": request.chat_template_kwargs,
            "reward_formatter": request.reward_formatter,
        }

    first, *others = values = [settings(request) for request in requests.values()]
    varied = [key for key in first if any(other[key] != first[key] for other in others)]
    return {name: {key: each[key] for key in varied} for name, each in zip(requests, values, strict=True)}


def _publish(job: Job, requests: Mapping[str, SubmissionRequest]) -> None:
    """The variants are files on the start's shared server, and have no records."""
    record = job.require_active()
    folders = {name: f"{variants_folder(str(record.deployment_id))}/{name}.{job.run.key}" for name in requests}
    with job.platform.db.write() as db:
        for folder in folders.values():
            claims.add(db, job.submission_id, job.run, kind=Kind.TRIAL, name=folder, state=State.HELD)
    for name, request in requests.items():
        variant = variant_of(record.replace(submission_id=name).with_request(request))
        job.platform.store.write(f"{folders[name]}/{VARIANT_FILE}", variant.model_dump_json().encode())


def remove_variants(platform: Platform, run: Run) -> None:
    """Reconcile removes those of a run that never got here."""
    for file in platform.store.files("variants"):
        if (folder := file.key.rpartition("/")[0]).endswith(f".{run.key}"):
            platform.store.delete(folder)
    with platform.db.write() as db:
        claims.release(db, claims.of_run(db, run))


class Contest(Fights):
    """The search has half of the conversations and the final the other half, so that no luck with them carries over."""

    def __init__(self, job: Job, judge: BattleJudge, conversations: ConversationSet, max_latency: float | None) -> None:
        super().__init__(job.platform, job.run, judge, job.submission_id, job.platform.settings.battle_concurrency)
        self._job, self._max_latency, self._server = job, max_latency, ""
        chats = list(conversations.by_key().values())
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
                    with ServerClient(url, self.platform.settings.request_timeout_seconds) as client:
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

        return with_retries(timed)

    def _fault(self, name: str, *, is_last: bool) -> Outcome | None:
        failures, seconds, limit = self._failures[name], self._seconds[name], self.latency_limit()
        if len(failures) > max(1, len(seconds) / 5):
            return Outcome("failed", len(failures), failures[-1])
        if limit and (len(seconds) >= 5 or (is_last and seconds)) and median(seconds) > limit:
            return Outcome("too_slow", limit)
        return None
