"""The nightly sweep. Each part returns its decisions, and in a dry run changes nothing."""

import logging
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection

from tiltyard.pipeline.cleanup import collect
from tiltyard.pipeline.holds import end_blend
from tiltyard.pipeline.learning import training
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import ab_tests, rating
from tiltyard.pipeline.ranking.judge import pinned_judge
from tiltyard.pipeline.ranking.judged_battles import fight_rounds
from tiltyard.pipeline.ranking.sweep_plan import SweepPlan, stale_profiles, teardowns
from tiltyard.pipeline.rights import require_operator
from tiltyard.pipeline.transitions import transition
from tiltyard.records import battles, decisions, judged, judges, submissions
from tiltyard.records.decisions import SweepDecision
from tiltyard.submission.confs import SweepConf
from tiltyard.submission.runs import UP_SINCE_VARIABLE, Run, dag_id, now
from tiltyard.submission.status import LIVE, Status
from tiltyard.submission.votes.battle import VOTE_KINDS
from tiltyard.submission.votes.standing import Rule
from tiltyard.validation import counted, parse

log = logging.getLogger(__name__)

_LATEST_START = timedelta(hours=1)
_LAG_WINDOW = timedelta(days=7)


@dataclass(frozen=True)
class Sweep:
    platform: Platform
    run: Run
    dry_run: bool

    @classmethod
    def of(cls, platform: Platform, run: Run) -> "Sweep":
        require_operator(platform.settings, run.user, "run the nightly sweep")
        return cls(platform, run, parse(SweepConf, run.conf).dry_run)

    @property
    def has_battles(self) -> bool:
        with self.platform.db.read() as db:
            return bool(pinned_judge(db, self.platform.settings)) and not self.dry_run

    def is_on_time(self, run_type: str) -> bool:
        """A past night cannot be swept: its run would act on today's models."""
        if run_type != "scheduled":
            return run_type != "backfill"
        # Airflow starts the latest run that it missed, whenever it comes back.
        due = self.run.due_at or now()
        if was_missed := due.timestamp() < float(os.environ.get(UP_SINCE_VARIABLE, 0)) or now() - due > _LATEST_START:
            log.info("Skipping the sweep that was due at %s, as the platform was not running then", due)
        return not was_missed

    def battles(self) -> None:
        if self.has_battles:
            fight_rounds(self.platform, self.run, self.platform.settings.nightly_battle_budget)

    def rate(self) -> None:
        rating.refresh(self.platform)
        if not self.dry_run:
            ab_tests.end_those_due(self.platform)

    def deactivate(self) -> list[SweepDecision]:
        fit = rating.current_fit(self.platform)

        # The field is read in the transaction that acts on it, so that a model protected a moment ago is spared.
        def choose(db: Connection) -> Iterable[SweepDecision]:
            plan = SweepPlan.read(db, self.platform.settings, fit, moment := now())
            if not self.dry_run:
                ab_tests.end_what_is_over(db, moment)
            return plan.deactivations()

        return self._carry_out(choose, {"deactivate": Status.INACTIVE, "spare": None})

    def tear_down(self) -> list[SweepDecision]:
        standing = rating.current_fit(self.platform).standing

        def choose(db: Connection) -> Iterable[SweepDecision]:
            tonight = {decision.submission_id for decision in decisions.find(db, run_id=self.run.run_id)}
            due = teardowns(db, self.platform.settings, standing, now())
            return [each for each in due if each.action == "teardown" and each.submission_id not in tonight]

        return self._carry_out(choose, {"teardown": Status.TORNDOWN})

    def reprofile(self, leaving: Collection[str] = ()) -> list[SweepDecision]:
        """`leaving` are those that this sweep deactivates, which after a dry run are still live."""

        def choose(db: Connection) -> Iterable[SweepDecision]:
            staying = [each for each in submissions.find(db, LIVE) if each.submission_id not in leaving]
            return stale_profiles(staying, self.platform.settings, now())

        return self._carry_out(choose, {"reprofile": None})

    def profiles_to_start(self) -> list[dict[str, Any]]:
        """As arguments of TriggerDagRunOperator."""
        with self.platform.db.read() as db:
            stale = decisions.find(db, run_id=self.run.run_id, action="reprofile")
        return [
            {
                "trigger_dag_id": dag_id("profiling"),
                "trigger_run_id": f"{decision.submission_id}__sweep_{self.run.key}",
                "conf": {"submission_id": decision.submission_id},
            }
            for decision in stale
        ]

    def training_to_start(self) -> list[dict[str, Any]]:
        """In the same form."""
        with self.platform.db.read() as db:
            is_due = not self.dry_run and training.is_due(db, self.platform.settings)
        return [{"trigger_dag_id": dag_id("train_judge"), "trigger_run_id": f"sweep_{self.run.key}"}] if is_due else []

    def report(self, made: list[dict[str, Any]]) -> dict[str, Any]:
        settings, fit = self.platform.settings, rating.current_fit(self.platform)
        leaving = {decision["submission_id"] for decision in made if decision["action"] == "deactivate"}
        with self.platform.db.read() as db:
            plan = SweepPlan.read(db, settings, fit, now())
            voters = judged.votes_cast(db, in_arena=True).keys() - judges.lineage(db, fit.standing.judge)[1:]
            artifacts = [each for each in teardowns(db, settings, fit.standing, now()) if each.action == "keep"]
        warnings, is_judged = self.lag_warnings(), settings.deciding_votes != "human"
        if is_judged and len(voters) > 1:
            warnings.append(f"{len(voters)} judges have voted, and only the votes of {fit.standing.judge} count")
        return {
            "dry_run": self.dry_run,
            "decisions": made,
            "kept": [*plan.kept(leaving), *(each for each in artifacts if each.submission_id not in leaving)],
            "unranked": plan.unranked(leaving),
            "about_ratings": plan.about_ratings(),
            "judge_agreement": fit.standing.in_words if is_judged else None,
            "warnings": warnings,
        }

    def lag_warnings(self) -> list[str]:
        settings, since = self.platform.settings, now() - _LAG_WINDOW
        with self.platform.db.read() as db:
            arrivals, removals, live = submissions.turnover(db, since)
            kinds = [kind for kind in VOTE_KINDS if settings.deciding_votes in (kind, "combined")]
            votes = sum(battles.count_votes(db, kind, since) for kind in kinds)
        warnings = []
        # Each battle counts for two models.
        if live > 1 and votes < (needed := arrivals * settings.retire_min_battles // 2):
            warnings.append(
                f"Votes lag behind arrivals: {counted(votes, f'{settings.deciding_votes} vote')} in {_LAG_WINDOW.days} "
                f"days, where at least {needed:,} are needed for {counted(arrivals, 'new model')}"
            )
        if live > settings.keep_top and removals < arrivals:
            warnings.append(
                f"Removals lag behind arrivals: {counted(arrivals, 'model')} went live in {_LAG_WINDOW.days} days and "
                f"{removals} left, so {live} are live where keep_top is {settings.keep_top}"
            )
        for warning in warnings:
            log.warning("%s", warning)
        return warnings

    def _carry_out(
        self, choose: Callable[[Connection], Iterable[SweepDecision]], statuses: dict[str, Status | None]
    ) -> list[SweepDecision]:
        with self.platform.db.write() as db:
            chosen = list(choose(db))
            if self.dry_run:
                return chosen
            for decision in chosen:
                decisions.add(db, self.run.run_id, decision)
                record = submissions.get(db, decision.submission_id)
                if decision.rule is Rule.MEMBER_RETIRED:
                    end_blend(db, record, decision.reason, self.run.actor)
                elif status := statuses[decision.action]:
                    transition(db, record, status, decision.reason, self.run.actor)
            # On a second try, these include what the first had done.
            made = [decision for decision in decisions.find(db, run_id=self.run.run_id) if decision.action in statuses]
        for decision in made:
            log.info("%s %s: %s", decision.action, decision.submission_id, decision.reason)
            collect(self.platform, decision.submission_id)
        return made
