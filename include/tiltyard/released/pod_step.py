"""Apart from the other factories, as the Kubernetes provider is slow to import."""

from typing import Any

from tiltyard.orchestration.pod_step import StepPodOperator
from tiltyard.released.wrappers import STEPS


class PodStep(StepPodOperator):
    def __init__(self, **options: Any) -> None:
        options |= {"step": STEPS[options["task_id"]], "submission_id": None}
        super().__init__(**options)
