# For a Prometheus beside `tiltyard up`, with TILTYARD_GATEWAY_METRICS_PORT=9464. See docs/monitoring.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [tiltyard-rules.yaml]
scrape_configs:
  - job_name: tiltyard-gateway
    static_configs:
      - targets: ["127.0.0.1:9464"]
  - job_name: tiltyard-servers
    http_sd_configs:  # a server gets a new port at each start, which the gateway knows
      - url: http://127.0.0.1:9464/servers
        refresh_interval: 15s
