"""The variants of a request that `tune` tries."""

import itertools
import json
import math
from typing import Any

from tiltyard.errors import InputError
from tiltyard.submission.defaults import for_model
from tiltyard.submission.record import Record
from tiltyard.submission.request import FLAT_KEYS, NO_REWARD_FORMAT, SubmissionRequest, edit_request
from tiltyard.validation import brief, refuse_unknown_keys

MAX_VARIANTS = 64
_GROUPS = ("generation_params", "formatter", "reward_formatter")
_FLAT_NAMES = {place: key for key, place in FLAT_KEYS.items()}
_TUNABLE = [*FLAT_KEYS, *_GROUPS[1:], "system_prompt", "chat_template_kwargs"]

Settings = dict[str, Any]


def variants_of(start: Record, space: Settings | str) -> list[tuple[Settings, SubmissionRequest]]:
    """Every combination of the space's values that makes another request than the start and those before it."""
    choices, context = _choices(space), plan.model.context_length if (plan := start.internal.plan) else None

    def resubmitted(settings: Settings) -> SubmissionRequest:
        asked = edit_request(start.asked, settings)
        if plan and plan.learned_reward and not asked.uses_reward_chat_template:
            raise InputError(NO_REWARD_FORMAT)
        request = for_model(asked, start.kept_defaults, context)
        return request.model_copy(update={"system_prompt": request.system_prompt or None})

    own = resubmitted({})
    if (count := math.prod(map(len, choices.values()))) > MAX_VARIANTS:
        raise InputError(f"the space has {count:,} combinations, and the limit is {MAX_VARIANTS}")
    found: list[tuple[Settings, SubmissionRequest]] = []
    for values in itertools.product(*choices.values()):
        settings = dict(zip(choices, values, strict=True))
        try:
            request = resubmitted(settings)
        except InputError as error:
            raise InputError(f"the variant {brief(settings)} is not a valid request: {error}") from None
        if request != own and all(request != other for _, other in found):
            found.append((settings, request))
    if not found:
        raise InputError("the space holds nothing but the submission's own settings")
    return found


def _choices(space: Any) -> dict[str, list[Any]]:
    try:
        space = json.loads(space) if isinstance(space, str) else space
    except (ValueError, RecursionError) as error:
        raise InputError(f"the space is not valid JSON: {error}") from None
    if not isinstance(space, dict):
        raise InputError(
            f"a space gives each setting a list of values, such as temperature: [0.7, 1], not {brief(space)}"
        )
    flat: Settings = {}
    for key, given in space.items():
        is_nested = key in _GROUPS and isinstance(given, dict)
        for name, values in given.items() if is_nested else [(key, given)]:
            if (name := _FLAT_NAMES.get((key, name), name)) in flat:
                raise InputError(f"the space gives {name} twice")
            flat[name] = values
    refuse_unknown_keys(flat, _TUNABLE, "sampling setting or format")
    for name, values in flat.items():
        is_one_list = (
            name == "stopping_words" and isinstance(values, list) and all(isinstance(each, str) for each in values)
        )
        if is_one_list or not isinstance(values, list):
            flat[name] = [values]
        elif name == "system_prompt" and values:  # null would leave the start's in place
            flat[name] = ["" if value is None else value for value in values]
        elif not values:
            raise InputError(f"the space gives {name} no value")
    return flat
