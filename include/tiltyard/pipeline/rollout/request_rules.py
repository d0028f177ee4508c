"""What a request's settings mean on this platform, and for this model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tiltyard.admission.sources.roots import is_allowed
from tiltyard.server.spec import VLLM_MAX_TEMPERATURE
from tiltyard.settings import Settings
from tiltyard.submission.generation import MAX_GENERATED_TOKENS
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.source import RewardFacts, Source
from tiltyard.submission.votes.judge_names import is_same_model

if TYPE_CHECKING:  # a dry run should not wait for the hub's client to be imported
    from tiltyard.admission.check import ModelFindings


def request_problems(settings: Settings, request: SubmissionRequest, model: "ModelFindings") -> Iterator[str]:
    params = request.generation_params
    if settings.engine == "vllm" and params.temperature > VLLM_MAX_TEMPERATURE:
        yield f"this platform's engine, vLLM, takes a temperature of at most {VLLM_MAX_TEMPERATURE}"
    if params.candidates * params.max_output_tokens > MAX_GENERATED_TOKENS:
        yield (
            f"best_of {params.best_of} times max_output_tokens {params.max_output_tokens} is more than the "
            f"{MAX_GENERATED_TOKENS:,} tokens that a request may generate. Lower best_of to "
            f"{MAX_GENERATED_TOKENS // params.max_output_tokens}, or max_output_tokens."
        )
    problem = model.template_problem if model.has_chat_template else "the model has no chat template"
    if request.formatter.chat_template_enabled and model.facts and problem:
        yield (
            f"its formatter is the model's chat template, but {problem}. "
            "Give it a working chat_template.jinja, or set formatter to a preset such as chatml or pygmalion."
        )


def escapes_the_judge(settings: Settings, request: SubmissionRequest, reward: RewardFacts) -> Iterator[str]:
    """No sweep could retire it, so a submitter could keep a GPU for good."""
    is_picked = is_same_model(reward.name, settings.battle_judge)
    is_picked &= bool(settings.battle_judge) and request.generation_params.candidates > 1
    if is_picked and settings.deciding_votes == "judge":
        yield (
            f"its reward model is the battle judge, {settings.battle_judge}, which cannot rate the replies that it "
            "picks. Choose another reward_repo, or a best_of of 1."
        )


def unmounted_folders(settings: Settings, sources: list[Source]) -> Iterator[str]:
    for source in sources:
        if source.kind == "folder" and not is_allowed(source.location, settings.folder_roots):
            yield (
                f"pods cannot read the folder {source.location}. Put the model in S3, or mount the folder with "
                "pod_overrides and add it to folder_roots."
            )


def request_warnings(settings: Settings, request: SubmissionRequest) -> Iterator[str]:
    """Those that need no look at the repo. The request has its defaults."""
    yield from request.warnings
    ranked, asked = settings.ranked_output_tokens, request.generation_params.max_output_tokens
    if ranked and asked != ranked and not request.is_blend:
        yield (
            f"it will not be ranked: its max_output_tokens is {asked}, and the leaderboard ranks only {ranked} "
            "(the setting ranked_output_tokens)"
        )
    if request.kind == settings.hosted(settings.battle_judge):
        yield "it is also the battle judge, and chat models favour their own replies"


def unused_template(request: SubmissionRequest, model: "ModelFindings") -> Iterator[str]:
    if model.has_chat_template and not (request.formatter.chat_template_enabled or model.template_problem):
        yield "the model has a chat template of its own, which is not used; set formatter to chat_template to use it"
