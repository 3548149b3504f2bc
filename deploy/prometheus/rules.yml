# Refdesk applies its own thresholds and opens an alert, so these rules repeat none of them.
# Every web host reports the same cluster-wide figures: take their `max`, never their `sum`.
groups:
  - name: refdesk
    rules:
      - alert: RefdeskAlertOpen
        expr: max by (kind) (refdesk_alerts_open) > 0
        labels:
          severity: warning
        annotations:
          summary: "Refdesk has {{ $value }} open {{ $labels.kind }} alert(s). The admin's home page says what to do."

      - alert: RefdeskUnreachable
        expr: absent(up{job="refdesk"} == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No Refdesk host answers /metrics. Check /readyz, and that the token has not been revoked.

      - alert: RefdeskPeriodicWorkStopped
        expr: max(refdesk_periodic_work_running) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No periodic task runs, so Refdesk raises no alerts. Check Redis, beat and the tasks worker.

      - alert: RefdeskServerErrors
        expr: |
          sum(rate(django_http_responses_total_by_status_view_method_total{job="refdesk", status=~"5.."}[5m]))
            / sum(rate(django_http_responses_total_by_status_view_method_total{job="refdesk"}[5m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Over 5% of Refdesk's responses are server errors. The web server's log has the causes.
