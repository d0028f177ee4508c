"""The judges that the settings and Connections name."""

from contextlib import nullcontext

from tiltyard.errors import TiltyardError
from tiltyard.judges.chat_endpoint import ChatEndpoint
from tiltyard.judges.family_friendly import Turn, load_judge
from tiltyard.judges.family_friendly.assessment import Judge
from tiltyard.judges.family_friendly.guard import GuardJudge
from tiltyard.judges.remote import RemoteJudge
from tiltyard.pipeline.platform import JudgeRole, Platform


def family_friendly_judge(platform: Platform, turn: Turn = nullcontext) -> Judge:
    spec = platform.settings.judge_spec
    if spec.kind == "guard":
        return GuardJudge(chat_endpoint(platform, "guard", spec.model), spec)
    if url := platform.settings.family_friendly_judge_url:
        return RemoteJudge(url, spec)
    return load_judge(spec, hub_token=platform.credentials.hub_token(), turn=turn, kernel_cache=platform.kernel_cache)


def chat_endpoint(platform: Platform, role: JudgeRole, model: str) -> ChatEndpoint:
    if (endpoint := platform.judge_endpoint(role, model)) is None:
        raise TiltyardError(
            f"the judge {model} has no address. Name it as PROVIDER:MODEL, with a provider of the setting `providers`, "
            f"or give its URL as the host of the Airflow Connection tiltyard_{role}"
        )
    return ChatEndpoint(endpoint)
