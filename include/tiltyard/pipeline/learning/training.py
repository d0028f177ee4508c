"""The training of a judge, as its tasks see it."""

import logging
from collections import Counter
from typing import Any

from sqlalchemy import Connection

from tiltyard.arena.voters import capped_weights
from tiltyard.artifacts.step_protocol import write_spec
from tiltyard.errors import InputError
from tiltyard.judges.learned.head import Head
from tiltyard.judges.learned.spec import TrainResult, TrainSpec
from tiltyard.judges.learned.stored import LostJudge, read_head, write_version
from tiltyard.pipeline.learning.labels import stored_labels, subject_of
from tiltyard.pipeline.learning.run_files import STEP, Origin, RunFiles, withdraw_erased
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import require_operator
from tiltyard.pipeline.step import Step
from tiltyard.records import features, judges, labels
from tiltyard.records.features import ANYONE, Cached
from tiltyard.settings import Settings
from tiltyard.submission.confs import TrainConf
from tiltyard.submission.names import digest
from tiltyard.submission.plan import Placement
from tiltyard.submission.runs import Run, now
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.judge_names import LEARNED, judge_name
from tiltyard.submission.votes.learning import JudgeVersion, Label
from tiltyard.validation import parse

log = logging.getLogger(__name__)

MOST_LABELS = 20_000  # of each source
_HOURS = 12
_POD = Placement(pool="", amount=0, quantizer_memory_mb=6_000, quantizer_disk_mb=8_000)
_GROWTH_TO_TRAIN_AGAIN = 0.1


class Train(Step):
    name, module, component = STEP, "tiltyard.judges.learned", "quantizer"

    def __init__(self, platform: Platform, run: Run) -> None:
        super().__init__(platform, run)
        require_operator(platform.settings, run.user, "train a judge")
        self._from_file = parse(TrainConf, run.conf).uploaded_pairs
        self._files = RunFiles(platform.store, run.key)

    @staticmethod
    def time_limit(settings: Settings) -> float:
        return 3600 * _HOURS

    def environment(self) -> dict[str, str]:
        return self.platform.store_environment() | {"HF_TOKEN": self.platform.credentials.hub_token() or ""}

    def placement(self) -> Placement:
        return _POD

    def prepare(self) -> bool:
        platform = self.platform
        RunFiles.begin(platform.store, self.run)
        with platform.db.read() as db:
            if judges.find(db, name=_name_of(self.run)):  # an earlier try has stored it
                return False
            found, origins = self._labels(db)
            incumbent = judges.named(db, LEARNED) if judges.in_use(db) else None
            cached = features.read(db, of_file=self._from_file)
            spec = TrainSpec(
                base=platform.settings.learned_judge_base,
                labels=found,
                features={name: cached[name] for name in origins.keys() & cached.keys()},
                incumbent=incumbent and self._head_of(incumbent),
                seen=_seen_by(db, incumbent, found, origins) if incumbent else set(),
            )
        log.info("Training on %s", dict(Counter(label.source for label in found)) or "no labels")
        write_spec(platform.store, self.prefix, spec)
        self._files.save_origins(origins)
        # From here on `forget` finds these files. Until now it could not.
        withdraw_erased(platform)
        self.require_wanted()
        return True

    def require_wanted(self) -> None:
        self._files.require_not_withdrawn()

    def accept(self, result: dict[str, Any]) -> None:
        platform, trained, origins = self.platform, TrainResult.model_validate(result), self._files.origins()
        given = {"name": _name_of(self.run), "base": platform.settings.learned_judge_base, "trained_by": self.run.user}
        version, taught = JudgeVersion(**dict(trained.report), **given), []
        subjects = {origin.subject for origin in origins.values()}
        if version.accepted and trained.head:
            write_version(platform.store, version, trained.head)
            # A vote may also have come in a file, or been left out as a duplicate.
            with platform.db.read() as db:
                alike = {vote.id for vote in labels.votes(db, lambda *_: True) if subject_of(vote) in subjects}
            taught = sorted(alike | origins.keys())
        cached = (
            Cached(name, origins[name].person, origins[name].timestamp, value)
            for name, value in trained.features.items()
        )
        with platform.db.write() as db:
            features.replace(db, cached, of_file=self._from_file)
            judges.add(db, version, taught, sorted(subjects) if self._from_file else [])
        log.info("%s is %s", version.name, "accepted" if version.accepted else "not accepted")

    def _head_of(self, incumbent: JudgeVersion) -> Head | None:
        try:
            return read_head(self.platform.store, incumbent.name)
        except LostJudge as error:  # it can judge nothing, and must not keep another from taking its place
            log.warning("The new version is not compared with the one in use, as %s", error)
            return None

    def _labels(self, db: Connection) -> tuple[list[Label], dict[str, Origin]]:
        if self._from_file:
            pairs, read_at = self._files.pairs(), now()
            return pairs, {
                each.id: Origin(person=ANYONE, timestamp=read_at, subject=subject_of(each)) for each in pairs
            }
        stored = stored_labels(db, self.platform.settings, MOST_LABELS)
        origins = {each.id: Origin(**dict(each), subject=subject_of(each)) for each in stored}
        return [Label(**dict(each)) for each in stored], origins


def pairs_of(battles: list[Battle]) -> list[Label]:
    """Of a preference file. A pair's id comes from its texts, so that a longer file finds its features cached."""
    decided = [each for each in battles if each.winner != "tie"]
    if len(decided) > MOST_LABELS:
        raise InputError(f"the file has {len(decided):,} pairs, and a training takes at most {MOST_LABELS:,}")
    weights, times = capped_weights([(each.voter, each.left, each.right) for each in decided]), Counter[str]()
    pairs = []
    for battle, weight in zip(decided, weights, strict=True):
        assert battle.conversation is not None
        left, right = str(battle.left_reply).strip(), str(battle.right_reply).strip()
        chosen, rejected = (left, right) if battle.winner == "left" else (right, left)
        times[texts := digest(battle.conversation.key, chosen, rejected, length=24)] += 1
        given = {"conversation": battle.conversation, "chosen": chosen, "rejected": rejected, "weight": weight}
        pairs.append(Label(id=f"{texts}-{times[texts]}", source="vote", **given))
    return pairs


def report(platform: Platform, run: Run) -> JudgeVersion:
    with platform.db.read() as db:
        return judges.find(db, name=_name_of(run))[0]


def clean_up(platform: Platform, run: Run) -> None:
    if platform.step_pods:
        platform.step_pods.remove(run.key)
    platform.scratch.delete(f"steps/{run.key}")
    RunFiles(platform.store, run.key).remove()


def is_due(db: Connection, settings: Settings) -> bool:
    """Whether enough votes are new. Retries and thumbs help only where votes can show that they do."""
    if not (enough := settings.learned_judge_new_votes):
        return False
    last = next(iter(judges.find(db)), None)
    since, known = (last.timestamp, last.pairs) if last else (None, 0)
    return labels.count_since(db, since)["vote"] >= max(enough, _GROWTH_TO_TRAIN_AGAIN * known)


def _name_of(run: Run) -> str:
    return judge_name(LEARNED, digest(run.key, str(run.due_at)))


def _seen_by(db: Connection, version: JudgeVersion, found: list[Label], origins: dict[str, Origin]) -> set[str]:
    """The labels that the version has trained on, or may have."""
    battles, subjects = judges.taught(db, version.name), set(judges.file_pairs(db, version.name))
    used = {"retry": version.retries, "thumb": version.thumbs}
    return {
        label.id
        for label in found
        if label.id in battles
        or origins[label.id].subject in subjects
        or (used.get(label.source) and origins[label.id].timestamp <= version.timestamp)
    }
