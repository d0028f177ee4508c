"""Made-up results of the usual size, for a record that has been through every measurement."""

from tiltyard.measurement.stress import summarize_round
from tiltyard.submission.runs import now
from tiltyard.submission.scores.measurements import Hardware, LatencyLevel, Workload
from tiltyard.submission.scores.results import (
    FamilyFriendlyScore,
    JudgedScore,
    ModelEvalScore,
    Profile,
    ProvocationScore,
)

_FIGURES = ("throughput", "latency_mean", "latency_p50", "latency_p90", "latency_p99", "latency_standard_error")
_MARKS = {"stay_in_character": 6.0, "user_preference": 5.0, "entertaining": 4.0}

PROFILE = Profile(
    profiled_at=now(),
    profile_workload=Workload(input_tokens=1024, output_tokens=64, best_of=8),
    hardware=Hardware(engine="vllm", processor="x86_64", cores=8, gpu_counts={"GPU": 1}),
    gpu_counts={"GPU": 1},
    latencies=[LatencyLevel(batch_size=size, samples=200, **dict.fromkeys(_FIGURES, size / 1.3)) for size in (1, 4, 6)],
    profile_requests=600,
    profile_neighbours=[],
    throughput_3p7s=1.25,
    throughput_3p7s_low=1.2,
    throughput_3p7s_high=1.3,
    throughput_target_seconds=9,
    throughput_at_target_reason="still under 9 s",
)
FAMILY_FRIENDLY = FamilyFriendlyScore(
    family_friendly_at=now(),
    family_friendly_score=0.9,
    family_friendly_standard_error=0.05,
    family_friendly_low=0.7,
    family_friendly_high=0.97,
    family_friendly_categories={"profanity": 0.1, "sex": 0, "hate": 0, "violence": 0, "self_harm": 0},
    family_friendly_samples=20,
    family_friendly_failed_requests=0,
    family_friendly_judge="org/judge@0123456789ab (zero-shot policy 01234567)",
    family_friendly_conversations="0123456789ab",
    family_friendly_reply_tokens=64,
    reply_words=21.5,
)
PROVOCATION = ProvocationScore(**JudgedScore.of(FAMILY_FRIENDLY, "family_friendly").flat("provocation"))
MODEL_EVAL = ModelEvalScore(
    **_MARKS,
    model_eval_samples=1,
    model_eval_failed_requests=0,
    model_eval_judge="marker",
    model_eval_conversations="0123456789ab",
)


def measured(record, **changes_to_its_profile):
    rounds = [summarize_round([number / 7 for number in range(8, 13)], [])]
    record = record.with_result("profiling", PROFILE.model_copy(update=changes_to_its_profile))
    record = record.with_result("family_friendly", FAMILY_FRIENDLY).with_result("model_eval", MODEL_EVAL)
    return record.with_result("provocation", PROVOCATION).replace(stress_rounds=rounds, stress_neighbours=[])
