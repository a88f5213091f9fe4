# Prometheus alert rules for bareib. List this file under `rule_files`, and scrape the nodes in a
# job called `bareib`.
groups:
  - name: bareib
    rules:
      - alert: BareibUnreachable
        expr: up{job="bareib"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      # These two cover all that the node's own verdict does: ports, drives, pools and exports.
      - alert: BareibCritical
        expr: bareib_trouble{level="critical"} == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.subject }} of {{ $labels.instance }} is in a critical state"
      - alert: BareibWarning
        expr: bareib_trouble{level="warning"} == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.subject }} of {{ $labels.instance }} needs attention"

      - alert: BareibRestarted
        expr: resets(bareib_uptime_seconds[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has restarted"
      - alert: BareibDriveWearingOut
        expr: bareib_drive_life_used_ratio >= 0.9
        labels: { severity: warning }
        annotations:
          summary: "drive {{ $labels.serial }} has used {{ $value | humanizePercentage }} of its rated life"
      - alert: BareibMediaErrors
        expr: increase(bareib_drive_media_errors_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "drive {{ $labels.serial }} has lost data"
      - alert: BareibExportErrors
        expr: increase(bareib_export_errors_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "requests to {{ $labels.export }} fail on its drive"
      - alert: BareibExportSlow
        expr: histogram_quantile(0.99, rate(bareib_export_operation_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "one in a hundred requests to {{ $labels.export }} takes over 100 ms"
      - alert: BareibPoolNearlyFull
        expr: bareib_pool_free_bytes / bareib_pool_size_bytes < 0.1
        labels: { severity: info }
        annotations:
          summary: "pool {{ $labels.pool }} has less than a tenth left for volumes to grow into"
