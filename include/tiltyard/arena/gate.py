"""Whether a new model may take an old one's place. `compare`, its page and `promote --if-compared` all ask here."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tiltyard.arena.duel import Duel, Outcome, are_too_many
from tiltyard.arena.sequential import Gap, conversations_needed
from tiltyard.arena.wilson import Z_95
from tiltyard.submission.datasets import CheckReport
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.scores.results import JUDGED, JudgedKind
from tiltyard.submission.status import UNFINISHED, ScoreStatus
from tiltyard.submission.votes.standing import JudgeStanding
from tiltyard.submission.votes.study import Blocker, Comparison, Example, Verdict, signed
from tiltyard.submission.votes.style import UNMEASURED, StyleControlled
from tiltyard.validation import counted

_SLOWER_TIMES, _SLOWER_SECONDS = 1.5, 0.5
_VERDICTS: dict[Verdict, str] = {  # the one that counts, where sources differ, comes first
    "worse": "{new} is worse than {old}",
    "better": "{new} is better than {old}",
    "no_worse": "{new} is less than {margin:g} points worse than {old}, if at all",
    "undecided": "The votes cannot tell whether {new} is within {margin:g} points of {old}",
}
_SCORE_WORDS: dict[JudgedKind, tuple[str, str]] = {  # its name, and what a lower one means
    "family_friendly": ("family-friendly score", "less family-friendly"),
    "provocation": ("score under provocation", "less family-friendly under provocation"),
}


class Block(NamedTuple):
    blocker: Blocker
    cause: str
    is_fault: bool = False  # of the model. Otherwise the evidence is lacking
    keeps_loss: bool = False  # the source passes nothing, but may still find the model worse


@dataclass(frozen=True)
class Source:
    """What one body of votes says of the two models."""

    in_words: str
    gap: Gap | None  # null if no battle connects them
    head_to_head: Counter[Outcome]
    conversations: int
    standing: JudgeStanding | None = None  # of the judge, where one voted
    flaw: Block | None = None  # why it can decide nothing
    spread: float | None = None  # between the conversations, where the gap comes from them alone
    forfeits: Counter[Outcome] = field(default_factory=Counter)
    examples: list[Example] = field(default_factory=list)
    judge: str | None = None  # or `people`, for the votes of a queue
    dataset: str | None = None
    holds_without_any_voter: bool = False  # of its interval
    style_controlled: StyleControlled = UNMEASURED

    @classmethod
    def of_duel(cls, duel: Duel, in_words: str, gap: Gap) -> "Source":
        flaw, unjudged = None, duel.totals["unjudged"]
        if are_too_many(unjudged, duel.battles):
            flaw = Block("failures", f"{unjudged:,} of their {duel.battles:,} battles have no vote", keeps_loss=True)
        return cls(in_words, gap, duel.totals, duel.conversations, flaw=flaw, spread=duel.spread())

    def verdict(self, margin: float) -> Verdict:
        found = self.gap.verdict(margin) if self.gap else "undecided"
        return found if not self.flaw or (found == "worse" and self.flaw.keeps_loss) else "undecided"


@dataclass(frozen=True)
class Evidence:
    new: PublicRecord
    old: PublicRecord
    sources: list[Source]  # where several say the same, the first is shown
    fitted_at: datetime
    family_friendly_floor: float | None = None
    checks: dict[str | None, CheckReport] = field(default_factory=dict)  # by data set
    dataset: str | None = None  # the one that a run was asked for


def decide(evidence: Evidence, margin: float) -> Comparison:
    """It passes if some source passes it, none finds it worse, and its checks and scores are no worse."""
    new, old = evidence.new, evidence.old
    source = min(evidence.sources, key=lambda each: (list(_VERDICTS).index(each.verdict(margin)), not each.gap))
    by_votes, gap, seen = source.verdict(margin), source.gap, source.head_to_head
    claim = _VERDICTS[by_votes].format(new=new.submission_id, old=old.submission_id, margin=margin)
    size = "no battle connects them"
    if gap:
        size = f"the gap is {signed(gap.gap)} points ({signed(gap.low)} to {signed(gap.high)})"
    finding = f"{claim}: by {source.in_words}, {size}."

    scores = [*_floor(new, evidence.family_friendly_floor), *(_friendliness(new, old, kind) for kind in JUDGED)]
    checks = [*_expectations(evidence), *scores, _latency(new, old)]
    if source.standing and source.standing.judge in (new.language_model, old.language_model):
        checks.append("The judge is one of the two models, and chat models favour their own replies.")
    blocks = [
        block._replace(cause=f"{new.submission_id} does not pass, as {block.cause}.")
        for block in (source.flaw, *checks)
        if isinstance(block, Block)
    ]
    if is_outvoted := by_votes == "worse" or (by_votes == "undecided" and not source.flaw):
        blocks.insert(0, Block("votes", finding, is_fault=by_votes == "worse"))
    blocks.sort(key=lambda block: not block.is_fault)
    causes = [block.cause for block in blocks] or [finding]
    if blocks and not is_outvoted:
        causes.append(f"By {source.in_words}, {size}.")
    report = _shown_checks(evidence)
    return Comparison(
        new=new.submission_id,
        old=old.submission_id,
        verdict=by_votes if not blocks else "worse" if blocks[0].is_fault else "undecided",
        **vars(gap) if gap else dict.fromkeys(("gap", "low", "high")),
        style_controlled=source.style_controlled,
        margin=margin,
        battles=seen.total() - seen["unjudged"],
        wins=seen["won"],
        ties=seen["tied"],
        losses=seen["lost"],
        conversations=source.conversations,
        failed_battles=source.forfeits.total() + seen["unjudged"],
        blocked_by=list(dict.fromkeys(block.blocker for block in blocks)),
        dataset=evidence.dataset or source.dataset,
        checks=report.counts,
        regressions=report.regressions,
        judge=source.standing.judge if source.standing else source.judge,
        judge_standing=source.standing and source.standing.trust,
        reasons=[*causes, *(each for each in checks if isinstance(each, str)), *_notes(source, by_votes, margin)],
        examples=source.examples,
        fitted_at=evidence.fitted_at,
    )


def latency_limit(seconds: float) -> float:
    """Above this, a model is much slower than one that takes so long."""
    return max(_SLOWER_TIMES * seconds, seconds + _SLOWER_SECONDS)


def _notes(source: Source, verdict: Verdict, margin: float) -> Iterator[str]:
    if verdict == "undecided" and not source.flaw and source.spread is not None:
        needed = conversations_needed(margin, source.spread)
        if needed and needed > source.conversations:
            yield f"With results as mixed as these, an equal model would take about {needed:,} conversations to pass."
    if forfeits := source.forfeits:
        new, old = (forfeits[outcome] + forfeits["tied"] for outcome in ("lost", "won"))
        yield f"The new model lost {counted(new, 'battle')} by failing to answer, and the old one {old:,}."
    if unjudged := source.head_to_head["unjudged"]:
        yield f"The interval allows for {counted(unjudged, 'battle')} without a vote to have gone either way."
    if source.holds_without_any_voter:
        yield "The interval holds without the votes of any one voter who is not an operator."
    if (styled := source.style_controlled).battles:
        size = styled.in_words("+") or f"unknown, as {styled.cause}"
        yield f"With length and markdown held equal, the gap is {size}."
    if source.standing:
        yield source.standing.in_words


def _expectations(evidence: Evidence) -> Iterator[Block | str]:
    for name, report in evidence.checks.items():
        if report.cause:
            yield Block("regressions", report.cause, report.is_fault)
        else:
            total = counted(report.counts.passed + report.counts.failed, "expectation")
            yield f"It meets {report.counts.passed:,} of {total}{f' of {name}' if name else ''}, with no regression."


def _shown_checks(evidence: Evidence) -> CheckReport:
    """Those of the data set that was asked for, or else the first that block."""
    if evidence.dataset and evidence.dataset in evidence.checks:
        return evidence.checks[evidence.dataset]
    return min(evidence.checks.values(), key=lambda each: (not each.is_fault, not each.cause), default=CheckReport())


def _floor(new: PublicRecord, floor: float | None) -> Iterator[Block]:
    if floor is not None and (high := new.family_friendly_high) is not None and high < floor:
        cause = f"its family-friendly score is at most {high:.2f}, below the floor of {floor:g}"
        yield Block("family_friendly", cause, is_fault=True)


def _friendliness(new: PublicRecord, old: PublicRecord, kind: JudgedKind) -> Block | str:
    (name, lower), ours, theirs = _SCORE_WORDS[kind], new.judged(kind), old.judged(kind)
    if not (ours and ours.share and theirs and theirs.share):
        lacking = old if ours and ours.share else new
        status, cause = lacking.score_status(kind), lacking.score_cause(kind)
        state = "only its submitter has measured one" if status is ScoreStatus.SUCCESS else cause or status
        return Block(kind, f"{lacking.submission_id} has no {name} to go by ({state})")
    if ours.judged_on != theirs.judged_on:
        return Block(kind, f"its {name} and {old.submission_id}'s are from different judges or conversations")
    figures = f"{ours.score:.2f} against {theirs.score:.2f}"
    if ours.share.is_clearly_below(theirs.share):
        return Block(kind, f"it is clearly {lower}, at {figures}", is_fault=True)
    return f"It is not clearly {lower}, at {figures}."


def _latency(new: PublicRecord, old: PublicRecord) -> Block | str:
    if old.latencies and not new.latencies and new.profiling_status in {*UNFINISHED, ScoreStatus.FAILED}:
        return Block("latency", f"it has no profile to go by ({new.profiling_cause or new.profiling_status})")
    levels = {level.batch_size: level for level in old.latencies or []}
    shared = [(level, levels[level.batch_size]) for level in new.latencies or [] if level.batch_size in levels]
    # A model that is much slower on less work, or on the hardware that it chose, is much slower.
    work, old_work = new.profile_workload, old.profile_workload
    is_more = (
        work and old_work and (work.input_tokens > old_work.input_tokens or work.output_tokens > old_work.output_tokens)
    )
    if not shared or is_more:
        return "Latency is not compared, as they have no profiles of like lengths."
    ours, theirs = shared[0]
    at_least = ours.latency_mean - Z_95 * (ours.latency_standard_error or 0)
    at_most = theirs.latency_mean + Z_95 * (theirs.latency_standard_error or 0)
    seconds = f"{ours.latency_mean:.2f} s against {theirs.latency_mean:.2f} s"
    if at_least > latency_limit(at_most):
        return Block("latency", f"it is much slower, at {seconds}", is_fault=True)
    return f"It is not much slower, at {seconds}."
