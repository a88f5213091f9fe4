rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: bareib_trouble{instance="store",kind="drive",subject="nvme0",level="critical"}
        values: _x2 1x10
      - series: bareib_drive_life_used_ratio{instance="store",serial="A"}
        values: 0.89x5 0.93x5
    alert_rule_test:
      - { eval_time: 1m, alertname: BareibCritical }
      - { eval_time: 4m, alertname: BareibDriveWearingOut }
      - eval_time: 4m
        alertname: BareibCritical
        exp_alerts:
          - exp_labels: { instance: store, kind: drive, subject: nvme0, level: critical, severity: critical }
            exp_annotations: { summary: drive nvme0 of store is in a critical state }
      - eval_time: 8m
        alertname: BareibDriveWearingOut
        exp_alerts:
          - exp_labels: { instance: store, serial: A, severity: warning }
            exp_annotations: { summary: drive A has used 93% of its rated life }
