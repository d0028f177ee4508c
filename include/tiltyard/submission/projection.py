"""The one place where typed results become the flat fields that users see, under Chaiverse's names."""

from typing import Any

from tiltyard.submission.scores.results import FamilyFriendlyScore, Profile, Results, Throughput


def flat_fields(results: Results) -> dict[str, Any]:
    """Those of the results that were given."""
    fields: dict[str, Any] = {}
    if results.stress_check:
        fields |= {"stress_rounds": results.stress_check.rounds, "stress_neighbours": results.stress_check.neighbours}
    if results.profile:
        fields |= _profile(results.profile)
    if score := results.family_friendly:
        fields |= family_friendly_fields(score) | {"family_friendly_at": score.at}
    if marked := results.model_eval:
        fields |= marked.marks | {f"model_eval_{name}": value for name, value in marked if name != "marks"}
    if "failure" in results.model_fields_set:
        fields["failure_reason"] = results.failure and str(results.failure)
    return fields


def family_friendly_fields(score: FamilyFriendlyScore) -> dict[str, Any]:
    """The XCom of `judge_replies` has these. The time is that of storing it."""
    return {_FAMILY_FRIENDLY_NAMES[name]: value for name, value in score if name != "at"}


def family_friendly_score_in(fields: dict[str, Any]) -> FamilyFriendlyScore:
    return FamilyFriendlyScore(**{own: fields[flat] for own, flat in _FAMILY_FRIENDLY_NAMES.items() if flat in fields})


_FAMILY_FRIENDLY_NAMES = {
    name: name if name in ("repetition", "reply_words") else f"family_friendly_{name}"
    for name in FamilyFriendlyScore.model_fields
}


def _profile(profile: Profile) -> dict[str, Any]:
    return {
        "profiled_at": profile.at,
        "profile_workload": profile.workload,
        "hardware": profile.hardware,
        "gpu_counts": profile.hardware.gpu_counts,
        "latencies": profile.latencies,
        "profile_requests": profile.requests,
        "profile_regression": profile.regression,
        "profile_neighbours": profile.neighbours,
        "profile_reused_from": profile.reused_from,
        "throughput_target_seconds": profile.target_seconds,
        **_throughput("throughput_3p7s", profile.throughput_3p7s),
        **_throughput("throughput_at_target", profile.throughput_at_target),
    }


def _throughput(name: str, found: Throughput) -> dict[str, Any]:
    return {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high, f"{name}_reason": found.reason}
