"""Which judge the settings mean, and whose replies it may not judge."""

import logging
from collections import Counter
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from sqlalchemy import Connection

from tiltyard.errors import InputError, TiltyardError
from tiltyard.judges.battle import BattleJudge, learned_judge, reward_judge
from tiltyard.judges.battle.endpoint import EndpointJudge
from tiltyard.judges.chat_endpoint import ChatEndpoint
from tiltyard.judges.files import is_classifier
from tiltyard.judges.learned.stored import read_head
from tiltyard.judges.remote import RemoteBattleJudge
from tiltyard.pipeline.platform import Platform
from tiltyard.records import judged, judges, submissions, tables
from tiltyard.settings import PRESETS, Settings
from tiltyard.submission.kinds import Blend
from tiltyard.submission.names import digest, is_hub_repo
from tiltyard.submission.record import Record
from tiltyard.submission.votes.judge_names import LEARNED, PEOPLE, is_learned, is_same_model, judge_name, split_revision

log = logging.getLogger(__name__)

# The smallest of a family that scores well for its size (85 on RewardBench, by its authors), under Apache 2.0.
PUBLISHED_JUDGE = "Skywork/Skywork-Reward-V2-Qwen3-0.6B"
_OFFER = f"People can decide instead: `tiltyard compare NEW OLD --judge {PEOPLE}`"


def judge_for(db: Connection, settings: Settings, asked: str | None = None) -> str:
    """The judge of a comparison or a tuning, as its votes are recorded."""
    name = asked or settings.battle_judge or judges.in_use(db) or PUBLISHED_JUDGE
    if not (pinned := pinned_judge(db, settings, name)):
        raise InputError(f"{judges.NONE_ACCEPTED}. {_OFFER}")
    return judges.named(db, pinned).name if is_learned(pinned) else pinned


def pinned_judge(db: Connection, settings: Settings, name: str | None = None) -> str:
    """By default the arena's judge. It is empty if none is set, or if it is `learned` and none is accepted yet."""
    name = name or settings.battle_judge
    if name == LEARNED:
        return judges.in_use(db) or ""
    if not name or _rubric_of(settings, name):
        return _with_rubric(settings, name)
    cast = Counter(judged.votes_cast(db))
    if name == settings.battle_judge:  # or `compare --judge` could move it to another revision
        cast -= Counter(judged.votes_when_named(db))
    return _pinned_among(cast, name)


def _rubric_of(settings: Settings, name: str) -> str:
    may_take_one = name and not is_learned(name) and (name == settings.battle_judge or settings.hosted(name))
    return settings.battle_rubric if may_take_one else ""


def _with_rubric(settings: Settings, name: str) -> str:
    """Under another rubric, a chat model is another judge."""
    return f"{name} (rubric {digest(rubric, length=8)})" if (rubric := _rubric_of(settings, name)) else name


def _pinned_among(cast: Mapping[str | None, int], setting: str) -> str:
    """A reward model stays at the revision that has cast its votes, until the setting names another."""
    model, revision = split_revision(setting)
    if revision:
        return judge_name(model, revision)
    revisions = [name for name in cast if name and name != model and split_revision(name)[0] == model]
    return max(revisions, key=cast.__getitem__, default=model)


def load_battle_judge(platform: Platform, name: str | None = None) -> BattleJudge:
    """The one that `judge_for` has named, or would."""
    settings = platform.settings
    with platform.db.read() as db:
        name = name or judge_for(db, settings)
        if is_learned(name):
            name = judges.named(db, name).name
        if _with_rubric(settings, model := name.partition(" (rubric ")[0]) != name:
            raise InputError(f"battle_rubric has changed since this run chose its judge, {name}")
        # The setting's own revision may be a whole hash, which any mirror of the hub takes.
        if split_revision(settings.battle_judge)[1] and name == pinned_judge(db, settings):
            model = settings.battle_judge
    if not settings.battle_judge and split_revision(model)[0] == PUBLISHED_JUDGE:
        return _published_judge(platform, model)
    if not is_learned(model) and (endpoint := platform.judge_endpoint("battle_judge", model)):
        if not settings.hosted(model):
            _require_chat_model(platform, model)
        return EndpointJudge(name, ChatEndpoint(endpoint), _rubric_of(settings, model))
    if _rubric_of(settings, model):
        raise InputError(f"battle_rubric is for a chat model, and {model} is none. Unset it, or change battle_judge")
    return _scoring_judge(platform, model)


def require_at_hand(platform: Platform, name: str) -> None:
    """So that a run says at once that the default judge cannot be had, and not after its wait for a slot."""
    settings = platform.settings
    is_downloaded = split_revision(name)[0] == PUBLISHED_JUDGE and not (
        settings.battle_judge or settings.battle_judge_url
    )
    if is_downloaded and not is_classifier(PUBLISHED_JUDGE, platform.credentials.hub_token()):
        load_battle_judge(platform, name)  # its error has the cause


def _published_judge(platform: Platform, name: str) -> BattleJudge:
    log.info("No judge is set or learned, so %s judges. It is downloaded at first use, and has 1.2 GB", name)
    try:
        return _scoring_judge(platform, name)
    except TiltyardError as error:
        raise InputError(
            f"no judge is set or learned, and the default one cannot be had: {str(error).rstrip('.')}. {_OFFER}"
        ) from None


def _scoring_judge(platform: Platform, name: str) -> BattleJudge:
    head = read_head(platform.store, name) if is_learned(name) else None
    try:
        if url := platform.settings.battle_judge_url:
            return RemoteBattleJudge(url, name, head)
    except TiltyardError as error:
        if not find_spec("torch"):
            raise
        # The verdicts are the same either way, and a cluster need not have the service.
        log.warning("Loading the battle judge in this task, as %s", error)
    token = platform.credentials.hub_token()
    return learned_judge(name, head, hub_token=token) if head else reward_judge(name, hub_token=token)


def _require_chat_model(platform: Platform, name: str) -> None:
    """Many endpoints answer with their own model whatever is asked for, and the votes would name the wrong judge."""
    model, revision = split_revision(name)
    if (
        revision
        or Path(model).is_dir()
        or model == PRESETS["cluster"]["battle_judge"]
        or ("/" in model and is_hub_repo(model) and is_classifier(model, platform.credentials.hub_token()))
    ):
        raise InputError(
            f"battle_judge names the folder or classifier {model}, but the Connection tiltyard_battle_judge names an "
            "endpoint. Set battle_judge to the endpoint's chat model, or delete the Connection"
        )


def picked_by(db: Connection, judge: str | None) -> set[str]:
    """The submissions whose replies this reward model picks. In judging them it would only measure `best_of`."""
    using = {name for name, reward in judged.reward_models(db).items() if judge and is_same_model(reward, judge)}
    if not using:
        return set()
    columns = tables.submissions.c
    records = submissions.select(db, columns.submission_id.in_(using) | columns.model_repo.is_(None))
    picked = {each.submission_id for each in records if not each.is_blend and each.generation_params.candidates > 1}
    return picked | {
        each.submission_id
        for each in records
        if isinstance(blend := each.kind, Blend) and (using if blend.picks_by_reward else picked) & set(blend.members)
    }


def require_fair_judge(db: Connection, judge: str, record: Record, candidates: int = 1) -> None:
    """`candidates` is the most that a variant of the record would pick from."""
    would_pick = candidates > 1 and is_same_model(record.resolved_reward_model or "", judge)
    if would_pick or record.submission_id in picked_by(db, judge):
        picker, advice = ("the learned judge", _OFFER) if is_learned(judge) else (judge, "Choose another judge")
        raise InputError(f"{picker} picks the replies of {record.submission_id}, so it cannot judge them too. {advice}")
