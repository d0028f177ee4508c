"""Which sampling settings and format are best?"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection

from tiltyard.arena import halving
from tiltyard.arena.duel import MOST_REPEATS, Duel
from tiltyard.arena.halving import Outcome
from tiltyard.arena.sequential import Gap
from tiltyard.errors import InputError, TiltyardError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import judge, rating, trials
from tiltyard.pipeline.rights import require_modest, require_owner, usual_limit
from tiltyard.pipeline.rollout.registration import register
from tiltyard.records import deployments, studies, submissions
from tiltyard.settings import Settings
from tiltyard.submission.kinds import Checkpoint
from tiltyard.submission.record import Record
from tiltyard.submission.request import SubmissionRequest, edit_request
from tiltyard.submission.runs import Run, dag_id
from tiltyard.submission.search_space import variants_of
from tiltyard.submission.votes.study import TuneConf, TunedVariant, TuneResult
from tiltyard.validation import brief, counted, parse

_DEFAULT_BATTLES = 16_000

Variants = list[tuple[dict[str, Any], SubmissionRequest]]


def allowed_tuning(db: Connection, settings: Settings, user: str, conf: TuneConf) -> tuple[Record, Variants, int]:
    """The start, the variants to try and the battles to spend."""
    require_owner(settings, user, start := submissions.named(db, conf.submission_id))
    require_modest(settings, user, "battles", conf.battles, settings.battle_budget)
    if not isinstance(start.kind, Checkpoint) or not start.is_live:
        raise InputError(f"{start.submission_id} is {'a blend' if start.is_blend else start.status}; tune a live model")
    variants = variants_of(start, conf.space)
    params = [start.generation_params, *(request.generation_params for _, request in variants)]
    judge.require_fair_judge(db, settings, start, max(each.candidates for each in params))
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
    with platform.db.read() as db:
        return allowed_tuning(db, platform.settings, run.user, parse(TuneConf, run.conf))[0].submission_id


def search(job: Job) -> None:
    """A second try begins again."""
    platform, conf = job.platform, parse(TuneConf, job.run.conf | {"submission_id": job.submission_id})
    with platform.db.read() as db:
        start, variants, budget = allowed_tuning(db, platform.settings, job.run.user, conf)
    names = [f"trial-{job.run.key}-{number}" for number in range(len(variants))]
    edits: dict[str, dict[str, Any]] = {name: each for name, (each, _) in zip(names, variants, strict=True)} | {
        job.submission_id: {}
    }
    requests = {name: request for name, (_, request) in zip(names, variants, strict=True)}
    contest = trials.Contest(job, voter := judge.load_battle_judge(platform), conf.max_latency)
    trials.publish(job, requests)

    final = max(1, int(budget * halving.FINAL_SHARE))
    found = halving.search(_differences({**requests, job.submission_id: start}), budget - final, contest.round)
    gain, duel, notes = Gap(0, 0, 0), Duel(found.best), ["No variant beat the start in the search."]
    if found.best != job.submission_id:
        is_greedy = start.is_greedy and start.with_request(requests[found.best]).is_greedy
        duel = contest.duel(found.best, job.submission_id, final, 1 if is_greedy else MOST_REPEATS)
        gain = duel.fixed_gap()
        sample = f"{counted(duel.battles, 'battle')} on {counted(duel.conversations, 'fresh conversation')}"
        notes = [f"The gain is from {sample}{'' if gain.low > 0 else ', which do not show it to be above 0'}."]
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
    )
    with platform.db.append() as db:
        studies.save(db, job.run, result)


def winner_to_submit(job: Job) -> list[dict[str, Any]]:
    """As arguments of TriggerDagRunOperator. The request is in its record, as Airflow would render a conf as Jinja."""
    result, start = _result(job.platform, job.run), job.record()
    if not result.settings:
        return []
    same_weights = {"revision": start.revision, "base_revision": start.base_revision if start.base_repo else None}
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
    result = _result(platform, run)
    with platform.db.read() as db:
        if not (winner := submissions.get(db, result.winner)).is_live:
            raise TiltyardError(f"the winner, {result.winner}, is {winner.status}: {winner.status_reason}")
    return result


def _result(platform: Platform, run: Run) -> TuneResult:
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
