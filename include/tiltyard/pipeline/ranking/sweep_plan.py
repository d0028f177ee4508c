"""What a sweep would do at a given moment. The real one, the dry run and `status` all ask these functions."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel
from sqlalchemy import Connection

from tiltyard.arena.policy import Contender, Policy
from tiltyard.arena.ratings import Rating
from tiltyard.arena.retirement import Decision, decide
from tiltyard.pipeline.ranking.contenders import contenders, policy
from tiltyard.pipeline.ranking.fit import Fit
from tiltyard.records import decisions, deployments, submissions
from tiltyard.records.decisions import SweepDecision
from tiltyard.settings import Settings
from tiltyard.submission.deployment import Deployment
from tiltyard.submission.record import Record
from tiltyard.submission.scores.results import PROFILE_LIFETIME
from tiltyard.submission.status import LIVE, ScoreStatus, Status
from tiltyard.submission.votes.judge_names import is_learned
from tiltyard.submission.votes.standing import JudgeStanding, Rule
from tiltyard.validation import counted

# Shorter than a day, so that last night's removals never count against tonight's.
_ONE_NIGHT = timedelta(hours=12)
_DAY = timedelta(days=1)
_LEFT_OUT = (
    " Their figures can differ, as it leaves out submitters' votes on their own models, and gives no weight to the one "
    "voter who moves the ratings most."
)


class UnrankedHolder(BaseModel, frozen=True):
    """A model that holds room, and that no rating will retire as it is."""

    submission_id: str
    reason: str
    remedy: str
    deployment_id: str
    gpus: int


@dataclass(frozen=True)
class SweepPlan:
    """For the live models."""

    fit: Fit
    field: list[Contender]
    policy: Policy
    max_removals: int
    records: dict[str, Record]  # the live and the pending
    deployments: dict[str, Deployment]

    @classmethod
    def read(cls, db: Connection, settings: Settings, fit: Fit, moment: datetime) -> Self:
        records = {record.submission_id: record for record in submissions.find(db, [*LIVE, Status.PENDING])}
        tonight = decisions.find(db, moment - _ONE_NIGHT, action="deactivate")
        return cls(
            fit=fit,
            field=fit.ranked(settings, contenders(db, moment), records),
            policy=policy(settings),
            max_removals=max(0, settings.max_removals - sum(each.rule is not Rule.MEMBER_RETIRED for each in tonight)),
            records=records,
            deployments={each.deployment_id: each for each in deployments.find(db)},
        )

    def deactivations(self) -> list[SweepDecision]:
        """With those that are spared, and the blends that lose a member."""
        chosen, removed, kind, standing = {}, [], self.fit.kind, self.fit.standing
        votes = {"votes": kind} | ({} if kind == "human" else {"judge": standing.judge, "trust": standing.trust})
        for case in self._cases:
            if case.action == "spare":
                chosen[case.name] = _decision(case.name, "spare", case.rule, case.reason, **case.numbers, **votes)
            elif case.action == "deactivate":
                removed.append(case.name)
                effect, freed = self._room_freed(case.name, removed)
                reason, numbers = f"{case.grounds}; {effect}", case.numbers | votes | freed
                chosen[case.name] = _decision(case.name, "deactivate", case.rule, reason, **numbers)
        for name, blend in self.records.items():
            if name not in removed and (lost := [member for member in blend.submissions if member in removed]):
                chosen.pop(name, None)
                reason = f"its member {lost[0]} was retired"
                chosen[name] = _decision(name, "deactivate", Rule.MEMBER_RETIRED, reason, member=lost[0])
        return [*map(self._beside_the_leaderboard, chosen.values())]

    def kept(self, leaving: Collection[str]) -> list[SweepDecision]:
        """The live models that no rule would remove, each with the reason."""
        staying = (case for case in self._cases if case.action == "keep" and case.name not in leaving)
        kept = (_decision(case.name, "keep", case.rule, case.reason, **case.numbers) for case in staying)
        return [*map(self._beside_the_leaderboard, kept)]

    def about_ratings(self) -> str | None:
        """Why the sweep and the leaderboard disagree, where they do."""
        if not self._at_odds:
            return None
        return "The sweep asks for more evidence than the leaderboard does." + _LEFT_OUT * (self.fit.kind != "judge")

    def unranked(self, leaving: Collection[str]) -> list[UnrankedHolder]:
        days = self.policy.unrated_days
        remedy = "set unrated_days to retire it" if days is None else f"unrated_days retires it after {days:g} days"
        return [
            UnrankedHolder(
                submission_id=each.name,
                reason=each.unranked,
                remedy=each.spared or remedy,
                deployment_id=deployment.deployment_id,
                gpus=deployment.replicas * deployment.placement.gpus,
            )
            for each in self.field
            if each.unranked and each.name not in leaving and (deployment := self._deployment_of(each.name))
            if deployment.replicas  # an idle one holds nothing
        ]

    @cached_property
    def _cases(self) -> list[Decision]:
        # Combined ratings need no such veto, as they already weigh a judge by how well it foretells people.
        veto = self.fit.kind == "judge" and self.fit.standing.trust == "no_better_than_chance"
        ratings = self.fit.impartial(self.fit.kind)
        return decide(ratings, self.field, self.policy, max_removals=self.max_removals, is_judge_discredited=veto)

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {each.name: each.rank for each in self.field if each.rank}

    @cached_property
    def _at_odds(self) -> set[str]:
        """The ranked models whose reasons would seem to contradict the leaderboard."""
        ranked = (case for case in self._cases if case.name in self._ranks)
        return {case.name for case in ranked if _needs_explaining(case, self.fit.shown[case.name])}

    def _beside_the_leaderboard(self, decision: SweepDecision) -> SweepDecision:
        name, reason = decision.submission_id, decision.reason
        if (shown := self.fit.shown.get(name)) is None or decision.rule is Rule.MEMBER_RETIRED:
            return decision
        rank = self._ranks.get(name)
        if name in self._at_odds:
            reason = (
                f"{reason.removesuffix('.')}. The leaderboard has it at number {rank} of the live models, "
                f"rated {shown.rating:.0f} after {counted(shown.num_battles, 'battle')}."
            )
        numbers = {
            "leaderboard_rank": rank,
            "leaderboard_rating": shown.rating if rank else None,
            "leaderboard_battles": shown.num_battles,
        }
        return decision.model_copy(update={"reason": reason, "numbers": decision.numbers | numbers})

    def _deployment_of(self, submission_id: str) -> Deployment | None:
        return self.deployments.get(self.records[submission_id].deployment_id or "")

    def _room_freed(self, submission_id: str, removed: list[str]) -> tuple[str, dict[str, Any]]:
        """By this removal, after those before it. Only the last to leave a deployment frees its room."""
        own, deployment = self.records[submission_id].deployment_id, self._deployment_of(submission_id)
        staying = [name for name, each in self.records.items() if each.deployment_id == own and name not in removed]
        if deployment is None or staying:
            why = f"its server keeps {counted(len(staying), 'other model')}" if deployment else "it has no server"
            return f"this frees no room, as {why}", {"frees_server": False, "gpus_freed": 0}
        if not deployment.replicas:
            return "this frees no room, as it is idle", {"frees_server": True, "gpus_freed": 0}
        gpus = deployment.replicas * deployment.placement.gpus
        room = f"{counted(gpus, 'GPU')} in pool {deployment.placement.pool}" if gpus else "its server's memory"
        return f"this frees {room}", {"frees_server": True, "gpus_freed": gpus}


def teardowns(db: Connection, settings: Settings, standing: JudgeStanding, moment: datetime) -> list[SweepDecision]:
    """Of the models whose time is up. Those that only an unchecked judge has condemned are to `keep`."""
    retention, chosen = settings.retention_days, []
    for name, since in submissions.column(db, "status_since", status=Status.INACTIVE).items():
        if (days := (moment - since) / _DAY) < retention:
            continue
        if judge := _unchecked_judge_of(db, name, standing):
            reason = (
                f"Its artifact stays: it was retired on the word of {judge}, which people's votes have not borne out. "
                f"`tiltyard teardown {name}` deletes it."
            )
            chosen.append(_decision(name, "keep", Rule.JUDGE_UNCHECKED, reason, days_inactive=days))
        else:
            reason = f"it has been inactive for {days:.1f} days, and artifacts are kept for {retention:g}"
            chosen.append(_decision(name, "teardown", Rule.RETENTION_OVER, reason, days_inactive=days))
    return chosen


def stale_profiles(live: list[Record], settings: Settings, moment: datetime) -> list[SweepDecision]:
    # A profile that failed is reconcile's to start again. One of a provider's model is made only on request.
    ages = [
        ((moment - record.profiled_at) / _DAY, record.submission_id)
        for record in _one_of_each_profile(live)
        if record.profiled_at and record.profiling_status is ScoreStatus.SUCCESS and not record.provider
    ]
    return [
        _decision(name, "reprofile", Rule.STALE_PROFILE, f"its profile is {days:.0f} days old", profile_age_days=days)
        for days, name in sorted(ages, key=lambda aged: -aged[0])[: settings.reprofile_budget]
        if days >= PROFILE_LIFETIME.days
    ]


def _unchecked_judge_of(db: Connection, submission_id: str, standing: JudgeStanding) -> str | None:
    """The judge whose ratings made this model inactive, unless people agree with it."""
    if not (retirement := decisions.retirement_in_force(db, submission_id)):
        return None
    numbers = retirement.numbers
    was_rated_out = numbers.get("rivals_capped_or_confidently_better", 0) >= numbers.get("keep_top", 1)
    judge = numbers.get("judge", standing.judge)
    is_rated = judge == standing.judge or all(is_learned(name or "") for name in (judge, standing.judge))
    trust = standing.trust if is_rated else numbers["trust"]
    if not was_rated_out or numbers.get("votes", "human") == "human" or trust == "agrees":
        return None
    return f"the judge {judge}" if judge else "a judge"


def _needs_explaining(case: Decision, shown: Rating) -> bool:
    own = round(case.numbers["rating"] or 0), case.numbers["num_battles"]
    differs = own != (round(shown.rating), shown.num_battles)
    return case.rule is Rule.TOO_LITTLE_EVIDENCE or (differs and case.rule is not Rule.BELOW_FLOOR)


def _decision(submission_id: str, action: Any, rule: Rule, reason: str, **numbers: Any) -> SweepDecision:
    return SweepDecision(submission_id=submission_id, action=action, rule=rule, reason=reason, numbers=numbers)


def _one_of_each_profile(records: Iterable[Record]) -> Iterable[Record]:
    """Of the neighbours that share a profile, the one that it was measured on, or else any."""
    chosen: dict[Hashable, Record] = {}
    for record in sorted(records, key=lambda record: record.profile_reused_from is not None):
        chosen.setdefault((record.deployment_id, record.profile_reused_from or record.submission_id), record)
    return chosen.values()
