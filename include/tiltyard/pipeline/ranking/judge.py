"""Which judge the settings mean, and whose replies it may not judge."""

import logging
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from sqlalchemy import Connection

from tiltyard.errors import InputError, TiltyardError
from tiltyard.judges.battle import BattleJudge, reward_judge
from tiltyard.judges.battle.endpoint import EndpointJudge
from tiltyard.judges.chat_endpoint import ChatEndpoint
from tiltyard.judges.files import is_classifier
from tiltyard.judges.remote import RemoteBattleJudge
from tiltyard.pipeline.platform import Platform
from tiltyard.records import judged, submissions, tables
from tiltyard.settings import PRESETS, Settings
from tiltyard.submission.kinds import Blend
from tiltyard.submission.names import is_hub_repo
from tiltyard.submission.record import Record
from tiltyard.submission.votes.judge_names import is_same_model, judge_name, split_revision

log = logging.getLogger(__name__)

NO_JUDGE = (
    "no battle judge is configured. Set battle_judge to a reward model, such as "
    "OpenAssistant/reward-model-deberta-v3-large-v2, or to a provider's chat model, as PROVIDER:MODEL "
    "(see docs/votes.md)"
)


def pinned_judge(db: Connection, setting: str) -> str:
    return pinned_among(judged.votes_cast(db), setting)


def pinned_among(cast: Mapping[str | None, int], setting: str) -> str:
    """A reward model stays at the revision that has cast its votes, until the setting names another."""
    model, revision = split_revision(setting)
    if revision:
        return judge_name(model, revision)
    revisions = [name for name in cast if name and name != model and split_revision(name)[0] == model]
    return max(revisions, key=cast.__getitem__, default=model)


def load_battle_judge(platform: Platform) -> BattleJudge:
    settings = platform.settings
    if not settings.battle_judge:
        raise InputError(NO_JUDGE)
    with platform.db.read() as db:
        # The setting's own revision may be a whole hash, which any mirror of the hub takes.
        is_pinned = split_revision(settings.battle_judge)[1]
        name = settings.battle_judge if is_pinned else pinned_judge(db, settings.battle_judge)
    if endpoint := platform.judge_endpoint("battle_judge", name):
        if not settings.hosted(name):
            _require_chat_model(platform, name)
        return EndpointJudge(name, ChatEndpoint(endpoint))
    try:
        if settings.battle_judge_url:
            return RemoteBattleJudge(settings.battle_judge_url, name)
    except TiltyardError as error:
        if not find_spec("torch"):
            raise
        # The verdicts are the same either way, and a cluster need not have the service.
        log.warning("Loading the battle judge in this task, as %s", error)
    return reward_judge(name, hub_token=platform.credentials.hub_token())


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


def require_fair_judge(db: Connection, settings: Settings, record: Record, candidates: int = 1) -> None:
    """`candidates` is the most that a variant of the record would pick from."""
    if not settings.battle_judge:
        raise InputError(NO_JUDGE)
    judge = pinned_judge(db, settings.battle_judge)
    would_pick = candidates > 1 and is_same_model(record.resolved_reward_model or "", judge)
    if would_pick or record.submission_id in picked_by(db, judge):
        raise InputError(
            f"{settings.battle_judge} picks the replies of {record.submission_id}, so it cannot judge them too; "
            "set battle_judge to another model"
        )
