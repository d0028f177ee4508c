"""Each alert rule under promtool, with series that must make it fire and others, nearly as bad, that must not."""

import subprocess
from typing import NamedTuple

import yaml

from tests.kubernetes.conftest import FOLDER
from tests.support.services import program

REQUESTS = {'gateway_requests_total{key="app"}': "0+600x40"}
# A port scanner has no key, and must neither cause an alert nor water one down.
SCANNER = {
    'gateway_requests_total{key="",status="401"}': "0+90000x40",
    'gateway_refusals_total{key="",status="401",code="missing_api_key"}': "0+90000x40",
}
ONCE = "0x25 500x14"  # a counter's single jump, four minutes before the rules are read


class Case(NamedTuple):
    """A series has one value a minute, and the rules are read at 30 minutes."""

    firing: dict
    summary: str
    quiet: list
    labels: dict = {}


def refused(status, code, each_minute):
    series = f'gateway_refusals_total{{key="app",status="{status}",code="{code}"}}'
    return REQUESTS | SCANNER | {series: each_minute if each_minute == ONCE else f"0+{each_minute}x40"}


def fleet(state=None, **replicas):
    """As two gateways report it."""
    series = {f'deployment_{name}{{deployment="d",': values for name, values in replicas.items()}
    series |= {f'deployment_state{{deployment="d",state="{name}",': values for name, values in (state or {}).items()}
    return {f'{start}instance="{gateway}"}}': values for start, values in series.items() for gateway in "ab"}


def streams(within_8_seconds):
    counts = {"4": 50, "8": within_8_seconds, "16": 100, "+Inf": 100}
    series = 'gateway_first_token_seconds_bucket{{submission="m",le="{}"}}'
    return {series.format(bound): f"0+{count}x40" for bound, count in counts.items()}


def guarded(**each_minute):
    series = 'gateway_guarded_total{{submission="m",outcome="{}"}}'
    return {series.format(outcome): f"0+{count}x40" for outcome, count in each_minute.items()}


CASES = {
    "TiltyardGatewayAbsent": Case(
        {"gateway_in_flight": "0x20 stale"},
        "Prometheus reaches no Tiltyard gateway.",
        [{'gateway_in_flight{instance="a"}': "0x20 stale", 'gateway_in_flight{instance="b"}': "0x40"}],
    ),
    "TiltyardErrors": Case(
        refused(503, "model_unavailable", 60),
        "10% of the apps' requests fail.",
        [refused(503, "model_unavailable", 24), refused(404, "model_not_found", 300)],
    ),
    "TiltyardOverloaded": Case(
        refused(429, "model_overloaded", 60),
        "10% of the apps' requests are refused for lack of capacity.",
        [refused(429, "rate_limit_exceeded", 300), refused(429, "gateway_overloaded", ONCE)],
    ),
    "TiltyardKeyRefused": Case(
        refused(429, "rate_limit_exceeded", 300),
        "50% of the requests of the key app are refused.",
        [refused(400, "invalid_value", 120), refused(429, "model_overloaded", 300)],
        {"key": "app"},
    ),
    "TiltyardRecordsUnreachable": Case(
        {'gateway_table_age_seconds{instance="a"}': "1x40", 'gateway_table_age_seconds{instance="b"}': "0+60x40"},
        "A gateway has not read its routes and keys for 30m 0s.",
        [{f'gateway_table_age_seconds{{instance="{name}"}}': "40x40" for name in "ab"}],
    ),
    "TiltyardChatsUnstored": Case(
        {f'gateway_unwritten{{instance="{name}"}}': "600x40" for name in "ab"},
        "1200 chats wait in memory for the database.",
        [{"gateway_unwritten": "900x40"}, {"gateway_unwritten": "0x27 5000x12"}],
    ),
    "TiltyardChatsLost": Case(
        {"gateway_lost_total": ONCE}, "Chats were answered and never stored.", [{"gateway_lost_total": "0x5 500x34"}]
    ),
    "TiltyardDeploymentDown": Case(
        fleet({"down": "1x40", "running": "0x40"}),
        "The server of d is down.",
        [fleet({"down": "0x40", "idle": "1x40"}), fleet({"down": "0x28 1x11"})],
        {"deployment": "d"},
    ),
    "TiltyardNoReadyReplica": Case(
        fleet(ready_replicas="0x40", wanted_replicas="1x40"),
        "d should run, and has had no ready replica for 20 minutes.",
        [
            fleet(ready_replicas="0x40", wanted_replicas="0x40"),
            fleet(ready_replicas="1x40", wanted_replicas="2x40"),
            fleet(ready_replicas="0x40", wanted_replicas="0x15 1x24"),
        ],
        {"deployment": "d"},
    ),
    "TiltyardReplicaShortage": Case(
        fleet(replica_shortage="3x40"),
        "The pool has no room for 3 of the replicas that d wants.",
        [fleet(replica_shortage="0x40"), fleet(replica_shortage="0x20 3x19")],
        {"deployment": "d"},
    ),
    "TiltyardFallback": Case(
        {'gateway_fallbacks_total{alias="production"}': "0+1x40"},
        "Chats for the alias production are answered by its fallback.",
        [{'gateway_fallbacks_total{alias="production"}': ONCE}],
        {"alias": "production"},
    ),
    "TiltyardSlowFirstToken": Case(
        streams(90), "One stream in 20 of m takes more than 8 s to begin.", [streams(96)], {"submission": "m"}
    ),
    "TiltyardJudgeUnavailable": Case(
        refused(503, "judge_unavailable", 1),
        "The family-friendly judge gives no verdicts, so guarded keys get 503.",
        [refused(503, "judge_unavailable", ONCE), refused(503, "model_unavailable", 60)],
    ),
    "TiltyardGuardStopsMany": Case(
        guarded(passed=70, replaced=20, filtered=10),
        "The guard stops 30% of the replies of m.",
        [guarded(passed=90, filtered=10), guarded(filtered=1)],
        {"submission": "m"},
    ),
}


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rules_in(file):
    return {rule["alert"]: rule for group in yaml.safe_load(file.read_text())["groups"] for rule in group["rules"]}


def unit_test(alert, series, expected):
    return {
        "interval": "1m",
        "input_series": [{"series": f"tiltyard_{name}", "values": values} for name, values in series.items()],
        "alert_rule_test": [{"eval_time": "30m", "alertname": alert, "exp_alerts": expected}],
    }


def test_each_alert_fires_and_stays_quiet(rule_file, tmp_path):
    assert f"{len(CASES)} rules found" in promtool("check", "rules", rule_file)
    tests = []
    for alert, rule in rules_in(rule_file).items():
        case = CASES[alert]
        fired = {"exp_labels": rule["labels"] | case.labels, "exp_annotations": {"summary": case.summary}}
        tests += [unit_test(alert, case.firing, [fired]), *(unit_test(alert, each, []) for each in case.quiet)]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(rule_file)], "tests": tests}))
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "tests.yaml")


def test_the_manual_says_what_to_do_about_each_alert(rule_file):
    manual = (FOLDER.parents[1] / "docs" / "monitoring.md").read_text()
    rules = rules_in(rule_file).items()
    assert [name for name, rule in rules if f"| `{name}` | {rule['labels']['severity']} |" not in manual] == []
