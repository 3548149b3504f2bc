global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: refdesk
    authorization:
      # Holds the output of `refdesk token USER`, for a user in the Viewer group.
      credentials_file: /run/secrets/refdesk_metrics_token
    static_configs:
      # Name each web host, not a load balancer: request counters are per host.
      - targets: ["web:8000"]
