"""A guard model behind an OpenAI-compatible endpoint, whose own chat template holds its policy."""

import math
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tiltyard.errors import TransientError
from tiltyard.judges.chat_endpoint import ChatEndpoint, Completion
from tiltyard.judges.family_friendly.assessment import Assessment, readable
from tiltyard.submission.scores.judge_spec import JudgeSpec

WINDOW_CHARACTERS = 4_000
OVERLAP_CHARACTERS = 200
PARALLEL_REQUESTS = 8
UNNAMED_CATEGORY = "unsafe"

# Llama Guard says safe or unsafe, Qwen3Guard adds controversial, and Granite Guardian and ShieldGemma say yes or no.
_OFFENDS = {"safe": False, "no": False, "unsafe": True, "controversial": True, "yes": True}
_ANSWER = re.compile(rf"\W*(?:(?:safety|score)\W+)?({'|'.join(_OFFENDS)})\b(.*)", re.IGNORECASE | re.DOTALL)
_CATEGORY_LINE = re.compile(r"^\s*(?:categories:(.*)|(S\d+(?:\s*,\s*S\d+)*))\s*$", re.IGNORECASE | re.MULTILINE)


class GuardJudge:
    def __init__(self, endpoint: ChatEndpoint, spec: JudgeSpec) -> None:
        self.name, self.categories = spec.name(), list(dict.fromkeys(spec.labels.values()))
        self._endpoint, self._threshold = endpoint, spec.threshold
        self._renamed = {label.lower(): category for label, category in spec.labels.items()}

    def judge(self, texts: Sequence[str], contexts: Sequence[str] = ()) -> list[Assessment]:
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            return list(pool.map(self._assess, map(readable, texts)))

    def _assess(self, text: str) -> Assessment:
        last_start = max(len(text) - OVERLAP_CHARACTERS, 1) if text else 0
        starts = range(0, last_start, WINDOW_CHARACTERS - OVERLAP_CHARACTERS)
        return Assessment.of(
            (self._risks(text[start : start + WINDOW_CHARACTERS]) for start in starts), self._threshold
        )

    def _risks(self, window: str) -> dict[str, float]:
        completion = self._endpoint.complete([{"role": "user", "content": window}], logprobs=True, top_logprobs=5)
        if (answer := _ANSWER.match(completion.text)) is None:
            raise TransientError(f"the judge {self._endpoint.model} answered neither safe nor unsafe")
        named = [name.strip() for line in _CATEGORY_LINE.findall(answer[2]) for name in "".join(line).split(",")]
        categories = [self._renamed.get(name.lower(), name[:60]) for name in named if name.lower() not in ("", "none")]
        return dict.fromkeys(categories or [UNNAMED_CATEGORY], _risk(completion, answer[1].lower()))


def _risk(completion: Completion, word: str) -> float:
    """From the odds of the verdict's token, where the server gives them. Otherwise 0 or 1."""
    for token, rivals in completion.logprobs:
        if token.strip().lower() == word:
            odds = [(_OFFENDS.get(rival.strip().lower()), math.exp(logprob)) for rival, logprob in rivals]
            if total := sum(share for offends, share in odds if offends is not None):
                return sum(share for offends, share in odds if offends) / total
    return float(_OFFENDS[word])
