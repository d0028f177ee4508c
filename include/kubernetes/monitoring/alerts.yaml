# docs/monitoring.md says what to do about each alert. Without the Prometheus operator, make a plain rule file:
#   sed '1,/^spec:$/d' alerts.yaml >tiltyard-rules.yaml
# Every gateway reports the same tiltyard_deployment_* values, so those take `max`. Its own counts take `sum`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tiltyard
spec:
  groups:
    - name: tiltyard-gateway
      rules:
        - alert: TiltyardGatewayAbsent
          expr: absent(tiltyard_gateway_in_flight)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: Prometheus reaches no Tiltyard gateway.
        - alert: TiltyardErrors
          expr: |
            sum(rate(tiltyard_gateway_refusals_total{status=~"5.."}[5m]))
              / sum(rate(tiltyard_gateway_requests_total{key!=""}[5m])) > 0.05
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $value | humanizePercentage }} of the apps' requests fail."
        - alert: TiltyardOverloaded
          expr: |
            sum(rate(tiltyard_gateway_refusals_total{code=~"model_overloaded|gateway_overloaded"}[5m]))
              / sum(rate(tiltyard_gateway_requests_total{key!=""}[5m])) > 0.05
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of the apps' requests are refused for lack of capacity."
        - alert: TiltyardKeyRefused
          expr: |
            sum by (key) (rate(tiltyard_gateway_refusals_total{key!="", status=~"4..", code!~".+_overloaded"}[5m]))
              / sum by (key) (rate(tiltyard_gateway_requests_total[5m])) > 0.25
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of the requests of the key {{ $labels.key }} are refused."
        - alert: TiltyardRecordsUnreachable
          expr: max(tiltyard_gateway_table_age_seconds) > 60
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: A gateway has not read its routes and keys for {{ $value | humanizeDuration }}.
        - alert: TiltyardChatsUnstored
          expr: sum(tiltyard_gateway_unwritten) > 1000
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} chats wait in memory for the database."
        - alert: TiltyardChatsLost
          expr: sum(increase(tiltyard_gateway_lost_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Chats were answered and never stored.
    - name: tiltyard-models
      rules:
        - alert: TiltyardDeploymentDown
          expr: max by (deployment) (tiltyard_deployment_state{state="down"}) == 1
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: The server of {{ $labels.deployment }} is down.
        - alert: TiltyardNoReadyReplica
          expr: |
            max by (deployment) (tiltyard_deployment_ready_replicas) == 0
              and max by (deployment) (tiltyard_deployment_wanted_replicas) > 0
          for: 20m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.deployment }} should run, and has had no ready replica for 20 minutes."
        - alert: TiltyardReplicaShortage
          expr: max by (deployment) (tiltyard_deployment_replica_shortage) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The pool has no room for {{ $value }} of the replicas that {{ $labels.deployment }} wants.
        - alert: TiltyardFallback
          expr: sum by (alias) (rate(tiltyard_gateway_fallbacks_total[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Chats for the alias {{ $labels.alias }} are answered by its fallback.
        - alert: TiltyardSlowFirstToken
          expr: |
            histogram_quantile(0.95, sum by (submission, le) (rate(tiltyard_gateway_first_token_seconds_bucket[5m]))) > 8
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: One stream in 20 of {{ $labels.submission }} takes more than 8 s to begin.
    - name: tiltyard-guard
      rules:
        - alert: TiltyardJudgeUnavailable
          expr: sum(rate(tiltyard_gateway_refusals_total{code="judge_unavailable"}[5m])) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The family-friendly judge gives no verdicts, so guarded keys get 503.
        - alert: TiltyardGuardStopsMany
          expr: |
            sum by (submission) (rate(tiltyard_gateway_guarded_total{outcome!="passed"}[15m]))
              / sum by (submission) (rate(tiltyard_gateway_guarded_total[15m])) > 0.2
              and sum by (submission) (increase(tiltyard_gateway_guarded_total[15m])) >= 20
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The guard stops {{ $value | humanizePercentage }} of the replies of {{ $labels.submission }}.
