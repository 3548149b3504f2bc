# promtool test rules deploy/prometheus/rules.test.yml
rule_files:
  - rules.yml

tests:
  - name: two hosts that report one open alert fire once, until it clears
    interval: 1m
    input_series:
      - series: refdesk_alerts_open{instance="a", kind="consumer_stalled"}
        values: 0 1 1 0
      - series: refdesk_alerts_open{instance="b", kind="consumer_stalled"}
        values: 0 1 1 0
    alert_rule_test:
      - { eval_time: 0m, alertname: RefdeskAlertOpen }
      - eval_time: 2m
        alertname: RefdeskAlertOpen
        exp_alerts:
          - exp_labels: { kind: consumer_stalled, severity: warning }
            exp_annotations:
              summary: Refdesk has 1 open consumer_stalled alert(s). The admin's home page says what to do.
      - { eval_time: 3m, alertname: RefdeskAlertOpen }

  - name: Refdesk is unreachable only once every host has been down for two minutes
    interval: 1m
    input_series:
      - series: up{job="refdesk", instance="a"}
        values: 0x10
      - series: up{job="refdesk", instance="b"}
        values: 1x4 0x5
    alert_rule_test:
      - { eval_time: 4m, alertname: RefdeskUnreachable }
      - { eval_time: 6m, alertname: RefdeskUnreachable }
      - eval_time: 7m
        alertname: RefdeskUnreachable
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No Refdesk host answers /metrics. Check /readyz, and that the token has not been revoked.

  - name: periodic work may lag a start, but not stop
    interval: 1m
    input_series:
      - series: refdesk_periodic_work_running{instance="a"}
        values: 0 1 1 0 0
    alert_rule_test:
      - { eval_time: 1m, alertname: RefdeskPeriodicWorkStopped }
      - eval_time: 4m
        alertname: RefdeskPeriodicWorkStopped
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No periodic task runs, so Refdesk raises no alerts. Check Redis, beat and the tasks worker.

  - name: one error in a hundred is tolerated, and one in five is not
    interval: 1m
    input_series:
      - series: django_http_responses_total_by_status_view_method_total{job="refdesk", status="200"}
        values: 0+100x30
      - series: django_http_responses_total_by_status_view_method_total{job="refdesk", status="500"}
        values: 0+1x14 40+25x15
    alert_rule_test:
      - { eval_time: 14m, alertname: RefdeskServerErrors }
      - eval_time: 25m
        alertname: RefdeskServerErrors
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over 5% of Refdesk's responses are server errors. The web server's log has the causes.
