"""What a sweep would do at a given moment. The real one, the dry run and `status` all ask these functions."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

from sqlalchemy import Connection

from tiltyard.arena.ratings import Ratings
from tiltyard.arena.retirement import Contender, Decision, Policy, decide
from tiltyard.pipeline.ranking.contenders import contenders, policy
from tiltyard.pipeline.ranking.deciding_ratings import DecidingRatings
from tiltyard.pipeline.scores.profile_reuse import one_of_each_profile
from tiltyard.records import decisions, deployments, submissions
from tiltyard.records.decisions import SweepDecision
from tiltyard.settings import Settings
from tiltyard.submission.deployment import Deployment
from tiltyard.submission.record import Record
from tiltyard.submission.status import LIVE, ScoreStatus, Status
from tiltyard.submission.votes.battle import RatingKind
from tiltyard.submission.votes.standing import JudgeStanding

# Shorter than a day, so that last night's removals never count against tonight's.
_ONE_NIGHT = timedelta(hours=12)
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Snapshot:
    ratings: Ratings
    kind: RatingKind
    standing: JudgeStanding
    field: list[Contender]
    policy: Policy
    max_removals: int
    records: dict[str, Record]  # the live and the pending
    deployments: dict[str, Deployment]

    @classmethod
    def take(cls, db: Connection, settings: Settings, rated: DecidingRatings, moment: datetime) -> Self:
        records = {record.submission_id: record for record in submissions.find(db, [*LIVE, Status.PENDING])}
        tonight = decisions.find(db, moment - _ONE_NIGHT, action="deactivate")
        return cls(
            ratings=rated.impartial[settings.deciding_votes],
            kind=settings.deciding_votes,
            standing=rated.standing,
            field=rated.ranked(settings, contenders(db, moment), records),
            policy=policy(settings),
            max_removals=max(0, settings.max_removals - sum("member" not in each.numbers for each in tonight)),
            records=records,
            deployments={each.deployment_id: each for each in deployments.find(db)},
        )

    def cases(self) -> list[Decision]:
        """Combined ratings need no such veto, as they already weigh a judge by how well it foretells people."""
        is_discredited = self.kind == "judge" and self.standing.trust == "no_better_than_chance"
        distrust = "people's votes show the judge to be no better than chance" if is_discredited else None
        return decide(self.ratings, self.field, self.policy, max_removals=self.max_removals, distrust=distrust)


def deactivations(snapshot: Snapshot) -> list[SweepDecision]:
    """With those that are spared, and the blends that lose a member."""
    chosen, removed = [], []
    judge = {} if snapshot.kind == "human" else {"judge": snapshot.standing.judge, "trust": snapshot.standing.trust}
    for found in snapshot.cases():
        if found.action != "keep":
            reason, numbers = found.reason, {**found.numbers, "votes": snapshot.kind} | judge
            if found.action == "deactivate":
                removed.append(found.name)
                effect, freed = _room_freed(snapshot, found.name, removed)
                reason, numbers = f"{reason.removesuffix('.')}; {effect}", numbers | freed
            chosen.append(SweepDecision(submission_id=found.name, action=found.action, reason=reason, numbers=numbers))
    for name, blend in snapshot.records.items():
        if name not in removed and (lost := [member for member in blend.submissions if member in removed]):
            reason = f"its member {lost[0]} was retired"
            chosen = [each for each in chosen if each.submission_id != name]
            chosen.append(
                SweepDecision(submission_id=name, action="deactivate", reason=reason, numbers={"member": lost[0]})
            )
    return chosen


def teardowns(db: Connection, settings: Settings, standing: JudgeStanding, moment: datetime) -> list[SweepDecision]:
    """Of the models whose time is up. Those that only an unchecked judge has condemned are to `keep`."""
    retention, chosen = settings.retention_days, []
    for name, since in submissions.inactive_since(db).items():
        if (days := (moment - since) / _DAY) < retention:
            continue
        if judge := _unchecked_judge_of(db, name, standing):
            reason = (
                f"Its artifact stays: it was retired on the word of {judge}, which people's votes have not borne out. "
                f"`tiltyard teardown {name}` deletes it."
            )
            chosen.append(_decision(name, "keep", reason, days_inactive=days))
        else:
            reason = f"it has been inactive for {days:.1f} days, and artifacts are kept for {retention:g}"
            chosen.append(_decision(name, "teardown", reason, days_inactive=days))
    return chosen


def kept(snapshot: Snapshot) -> list[SweepDecision]:
    """The live models that no rule would remove, each with the reason."""
    return [
        SweepDecision(submission_id=each.name, action="keep", reason=each.reason, numbers=each.numbers)
        for each in snapshot.cases()
        if each.action == "keep"
    ]


def stale_profiles(live: list[Record], settings: Settings, moment: datetime) -> list[SweepDecision]:
    # A profile that failed is reconcile's to start again.
    ages = [
        ((moment - record.profiled_at) / _DAY, record.submission_id)
        for record in one_of_each_profile(live)
        if record.profiled_at and record.profiling_status is ScoreStatus.SUCCESS
    ]
    return [
        _decision(name, "reprofile", f"its profile is {days:.0f} days old", profile_age_days=days)
        for days, name in sorted(ages, key=lambda aged: -aged[0])[: settings.reprofile_budget]
        if days >= settings.reprofile_days
    ]


def unranked_holders(snapshot: Snapshot) -> list[dict[str, Any]]:
    """The models that hold room, and that no rating will retire as they are."""
    days = snapshot.policy.unrated_days
    remedy = "set unrated_days to retire it" if days is None else f"unrated_days retires it after {days:g} days"
    found = []
    for each in snapshot.field:
        if each.unranked and (deployment := snapshot.deployments.get(snapshot.records[each.name].deployment_id or "")):
            room = {"deployment_id": deployment.deployment_id, "gpus": deployment.replicas * deployment.placement.gpus}
            found.append({"submission_id": each.name, "reason": each.unranked, "remedy": each.spared or remedy} | room)
    return found


def _unchecked_judge_of(db: Connection, submission_id: str, standing: JudgeStanding) -> str | None:
    """The judge whose ratings made this model inactive, unless people agree with it."""
    retirements = decisions.find(db, submission_id=submission_id, action="deactivate")
    if not retirements or retirements[-1].reason != submissions.get(db, submission_id).status_reason:
        return None
    numbers = retirements[-1].numbers
    was_rated_out = numbers.get("rivals_capped_or_confidently_better", 0) >= numbers.get("keep_top", 1)
    judge = numbers.get("judge", standing.judge)
    trust = standing.trust if judge == standing.judge else numbers["trust"]
    if not was_rated_out or numbers.get("votes", "human") == "human" or trust == "agrees":
        return None
    return f"the judge {judge}" if judge else "a judge"


def _decision(submission_id: str, action: Any, reason: str, **numbers: float) -> SweepDecision:
    return SweepDecision(submission_id=submission_id, action=action, reason=reason, numbers=numbers)


def _room_freed(snapshot: Snapshot, submission_id: str, removed: list[str]) -> tuple[str, dict[str, Any]]:
    """By this removal, after those before it. Only the last to leave a deployment frees its room."""
    own = snapshot.records[submission_id].deployment_id
    deployment = snapshot.deployments.get(own or "")
    staying = [name for name, each in snapshot.records.items() if each.deployment_id == own and name not in removed]
    if deployment is None or staying:
        why = f"{len(staying)} more stay on its server" if deployment else "it has no server"
        return f"this frees no room, as {why}", {"frees_server": False, "gpus_freed": 0}
    gpus = deployment.replicas * deployment.placement.gpus
    room = f"{gpus} GPU{'s' * (gpus > 1)} in pool {deployment.placement.pool}" if gpus else "its server's memory"
    return f"this frees {room}", {"frees_server": True, "gpus_freed": gpus}
