"""The requests that profile a provider's model. No provider takes exact lengths, so they are aimed at and checked."""

from statistics import median_low

from tiltyard.measurement.prompts import fresh_prompt
from tiltyard.pipeline.deployments.chat import complete
from tiltyard.pipeline.platform import Platform
from tiltyard.router.table import route_of
from tiltyard.submission.record import Record
from tiltyard.submission.scores.measurements import Hardware, Workload

_INSTRUCTION = "Write a very long story with these words:"


class ProviderLoad:
    def __init__(self, platform: Platform, record: Record, workload: Workload) -> None:
        """Sends one request, to learn how many tokens the provider counts beside the words."""
        self.hardware = Hardware(
            engine="a provider", processor=f"the hardware of {record.provider}", cores=0, gpu_counts={}
        )
        self._platform, self._route, self._workload = platform, route_of(record, platform.settings.providers), workload
        self._words, self._written = workload.input_tokens, list[int]()
        if counted := self.send():
            self._words = max(1, 2 * self._words - counted)

    def send(self) -> int | None:
        """Returns the prompt's tokens. A rate limit is not waited out, as it ends the curve."""
        text = " ".join([_INSTRUCTION, *fresh_prompt(self._words).split()[: self._words]])
        body = {"messages": [{"role": "user", "content": text}], "max_tokens": self._workload.output_tokens}
        if usage := complete(self._platform, [self._route], body, is_patient=False).fields.get("usage"):
            self._written.append(usage["completion_tokens"])
        return usage and usage["prompt_tokens"]

    @property
    def workload(self) -> Workload:
        """With the replies' usual length, if they ended early."""
        written = median_low(self._written or [self._workload.output_tokens])
        return self._workload.model_copy(update={"output_tokens": written})
