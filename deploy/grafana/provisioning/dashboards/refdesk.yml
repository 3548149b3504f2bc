apiVersion: 1
providers:
  - { name: Refdesk, type: file, options: { path: /etc/grafana/dashboards } }
