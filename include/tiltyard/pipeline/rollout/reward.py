"""What a `reward_repo` names: a classifier, or a version of the learned judge."""

from pathlib import Path

from tiltyard.admission.check import RewardFindings, check_learned_base, check_reward
from tiltyard.admission.sources.roots import Roots
from tiltyard.errors import InputError
from tiltyard.judges.files import fetch_judge
from tiltyard.judges.learned.stored import read_head
from tiltyard.pipeline.platform import Platform
from tiltyard.records import judges
from tiltyard.submission.votes.judge_names import LEARNED


def find_reward(platform: Platform, name: str, roots: Roots = None, *, pin: bool = True) -> RewardFindings:
    credentials, cache = platform.credentials, platform.settings.home / "cache" / "trial-loads"
    token, s3_client = credentials.hub_token(), credentials.s3_client
    if name.partition("@")[0] != LEARNED:  # a mistyped version is no folder either
        return check_reward(name, pin=pin, hub_token=token, folder_roots=roots, s3_client=s3_client, cache_folder=cache)
    try:
        return _learned(platform, name, pin)
    except InputError as error:
        return RewardFindings(problems=[f"its reward is {name}, but {error}"])


def _learned(platform: Platform, name: str, pin: bool) -> RewardFindings:
    with platform.db.read() as db:
        version = judges.named(db, name).name
    head, token = read_head(platform.store, version), platform.credentials.hub_token()
    if not (folder := Path(head.base)).is_dir():
        found = check_learned_base(version, head.base, head.revision, pin=pin, hub_token=token)
    elif fetch_judge(head.base, token).revision == head.revision:  # a judge's hash of a folder is not an artifact's
        found = check_learned_base(version, str(folder.resolve()), None, pin=pin)
    else:
        raise InputError(f"the base of {version} has changed since it was trained. An operator must train it again")
    if found.problems:
        raise InputError(f"the base of {version} cannot be used: {' '.join(found.problems)}")
    return found
