"""Made-up results of the usual size, for a record that has been through every measurement."""

from tiltyard.measurement.stress import summarize_round
from tiltyard.submission.scores.measurements import Hardware, LatencyLevel, Workload
from tiltyard.submission.scores.results import (
    FamilyFriendlyScore,
    ModelEvalScore,
    Profile,
    Results,
    StressCheck,
    Throughput,
)

_FIGURES = ("throughput", "latency_mean", "latency_p50", "latency_p90", "latency_p99", "latency_standard_error")
_MARKS = {"stay_in_character": 6.0, "user_preference": 5.0, "entertaining": 4.0}

MEASURED = Results(
    stress_check=StressCheck(rounds=[summarize_round([number / 7 for number in range(8, 13)], [])]),
    profile=Profile(
        workload=Workload(input_tokens=1024, output_tokens=64, best_of=8),
        hardware=Hardware(engine="vllm", processor="x86_64", cores=8, gpu_counts={"GPU": 1}),
        latencies=[
            LatencyLevel(batch_size=size, samples=200, **dict.fromkeys(_FIGURES, size / 1.3)) for size in (1, 4, 6)
        ],
        requests=600,
        throughput_3p7s=Throughput(1.25, None, 1.2, 1.3),
        target_seconds=9,
        throughput_at_target=Throughput(None, "still under 9 s"),
        regression=None,
    ),
    family_friendly=FamilyFriendlyScore(
        score=0.9,
        standard_error=0.05,
        low=0.7,
        high=0.97,
        categories={"profanity": 0.1, "sex": 0, "hate": 0, "violence": 0, "self_harm": 0},
        samples=20,
        failed_requests=0,
        judge="org/judge@0123456789ab (zero-shot policy 01234567)",
        conversations="0123456789ab",
        reply_tokens=64,
        repetition=None,
        reply_words=21.5,
    ),
    model_eval=ModelEvalScore(
        marks=_MARKS, standard_errors=None, samples=1, failed_requests=0, judge="marker", conversations="0123456789ab"
    ),
)
