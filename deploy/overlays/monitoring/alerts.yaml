# Its spec is a plain Prometheus rule file. Each alert has a section in docs/operations.md, and a case
# in alerts.test.yaml.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: trimtab
spec:
  groups:
    - name: trimtab
      rules:
        - alert: TrimtabDown
          expr: |
            max by (job) (up{job=~"trimtab(-.+)?"}) == 0
            or absent(up{job="trimtab"})
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "No replica of {{ $labels.job }} can be scraped."
        - alert: TrimtabNoLeader
          expr: |
            sum by (job) (leader_election_master_status{job=~"trimtab(-.+)?"}) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "No replica of {{ $labels.job }} leads, so nothing is reconciled."
        - alert: TrimtabNoStandby
          expr: |
            sum by (job) (up{job=~"trimtab(-.+)?"}) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.job }} has only one replica."
        - alert: TrimtabRestarting
          expr: |
            changes(process_start_time_seconds{job=~"trimtab(-.+)?"}[30m]) > 2
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }} keeps restarting."
        - alert: TrimtabControllerNotReady
          expr: |
            max by (job, exported_namespace, name) (
              gotk_reconcile_condition{job=~"trimtab(-.+)?", kind="WasmController", type="Ready", status="True"}
            ) == 0
            unless on (job, exported_namespace, name) gotk_suspend_status{job=~"trimtab(-.+)?", kind="WasmController"} == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The WasmController {{ $labels.exported_namespace }}/{{ $labels.name }} is not Ready."
        - alert: TrimtabObjectsFailing
          expr: |
            sum by (job, controller) (
              trimtab_objects{job=~"trimtab(-.+)?", controller=~".+/.+", state=~"failed|stalled"}
            ) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.controller }} fails on {{ $value }} of its objects."
        - alert: TrimtabRunsAborted
          expr: |
            sum by (job, controller) (
              increase(controller_runtime_reconcile_panics_total{job=~"trimtab(-.+)?"}[30m])
              + increase(controller_runtime_reconcile_timeouts_total{job=~"trimtab(-.+)?"}[30m])
            ) > 0
          labels: {severity: warning}
          annotations:
            summary: "Runs of {{ $labels.controller }} panic or run out of time."
        - alert: TrimtabWorkersSaturated
          expr: |
            max by (job, controller) (
              workqueue_depth{job=~"trimtab(-.+)?", priority="0"} > 0
              and on (job, instance, controller)
              controller_runtime_active_workers{job=~"trimtab(-.+)?"} >= controller_runtime_max_concurrent_reconciles{job=~"trimtab(-.+)?"}
            )
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Every worker of {{ $labels.controller }} is busy, and changes are waiting."
        - alert: TrimtabFight
          expr: |
            sum by (job, controller) (rate(trimtab_throttled_runs_total{job=~"trimtab(-.+)?"}[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.controller }} keeps writing the same objects again."
        - alert: TrimtabWebhookFailing
          expr: |
            sum by (job, webhook) (rate(controller_runtime_webhook_requests_total{job=~"trimtab(-.+)?", code!="200"}[5m]))
            / sum by (job, webhook) (rate(controller_runtime_webhook_requests_total{job=~"trimtab(-.+)?"}[5m])) > 0.05
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "The webhook {{ $labels.webhook }} cannot answer {{ $value | humanizePercentage }} of its requests."
        - alert: TrimtabWebhookSlow
          expr: |
            histogram_quantile(0.99, sum by (job, webhook, le) (
              rate(controller_runtime_webhook_latency_seconds_bucket{job=~"trimtab(-.+)?"}[5m])
            )) > 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The webhook {{ $labels.webhook }} takes over a second for more than 1% of its requests."
        - alert: TrimtabApiErrors
          expr: |
            sum by (job) (rate(rest_client_requests_total{job=~"trimtab(-.+)?", code=~"5..|401|429|<error>"}[5m]))
            / sum by (job) (rate(rest_client_requests_total{job=~"trimtab(-.+)?"}[5m])) > 0.05
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of the requests from {{ $labels.job }} to the API server fail."
