# For `promtool test rules`, with the spec of alerts.yaml beside it as rules.yaml. Each case has series
# that must raise the alert and similar ones that must not. Samples are a minute apart.
rule_files: [rules.yaml]
tests:
  - name: an engine is down when no replica answers
    interval: 1m
    input_series:
      - {series: 'up{job="trimtab", pod="a"}', values: 1x10}
      - {series: 'up{job="trimtab", pod="b"}', values: 0x10}
      - {series: 'up{job="trimtab-shard1", pod="c"}', values: 0x10}
      - {series: 'up{job="other"}', values: 0x10}
    alert_rule_test:
      - {alertname: TrimtabDown, eval_time: 4m}
      - alertname: TrimtabDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: trimtab-shard1}
            exp_annotations: {summary: No replica of trimtab-shard1 can be scraped.}

  - name: the base's engine is down when it has no target at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - alertname: TrimtabDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: trimtab}
            exp_annotations: {summary: No replica of trimtab can be scraped.}

  - name: a hand-over is no lack of a leader
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="trimtab", pod="a"}', values: 1 0x9}
      - {series: 'leader_election_master_status{job="trimtab", pod="b"}', values: 0 0 1x8}
      - {series: 'leader_election_master_status{job="trimtab-shard1", pod="c"}', values: 1 0x9}
    alert_rule_test:
      - {alertname: TrimtabNoLeader, eval_time: 2m}
      - alertname: TrimtabNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: trimtab-shard1}
            exp_annotations: {summary: "No replica of trimtab-shard1 leads, so nothing is reconciled."}

  - name: each engine needs two replicas
    interval: 1m
    input_series:
      - {series: 'up{job="trimtab", pod="a"}', values: 1x20}
      - {series: 'up{job="trimtab", pod="b"}', values: 0x20}
      - {series: 'up{job="trimtab-shard1", pod="c"}', values: 1x20}
      - {series: 'up{job="trimtab-shard1", pod="d"}', values: 1x20}
    alert_rule_test:
      - {alertname: TrimtabNoStandby, eval_time: 14m}
      - alertname: TrimtabNoStandby
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: trimtab}
            exp_annotations: {summary: trimtab has only one replica.}

  - name: three restarts are too many, and one is not
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="trimtab", pod="a"}', values: 1x3 2x3 3x3 4x3}
      - {series: 'process_start_time_seconds{job="trimtab", pod="b"}', values: 1x7 2x7}
    alert_rule_test:
      - alertname: TrimtabRestarting
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, job: trimtab, pod: a}
            exp_annotations: {summary: a keeps restarting.}

  - name: a WasmController must be Ready unless it is suspended
    interval: 1m
    input_series:
      - series: gotk_reconcile_condition{job="trimtab", kind="WasmController", exported_namespace="team-a", name="broken", type="Ready", status="True"}
        values: 0x20
      - series: gotk_suspend_status{job="trimtab", kind="WasmController", exported_namespace="team-a", name="broken"}
        values: 0x20
      - series: gotk_reconcile_condition{job="trimtab", kind="WasmController", exported_namespace="team-a", name="well", type="Ready", status="True"}
        values: 1x20
      - series: gotk_reconcile_condition{job="trimtab", kind="WasmController", exported_namespace="team-a", name="resting", type="Ready", status="True"}
        values: 0x20
      - series: gotk_suspend_status{job="trimtab", kind="WasmController", exported_namespace="team-a", name="resting"}
        values: 1x20
      - series: gotk_reconcile_condition{job="trimtab", kind="Note", exported_namespace="team-a", name="hello", type="Ready", status="True"}
        values: 0x20
    alert_rule_test:
      - {alertname: TrimtabControllerNotReady, eval_time: 14m}
      - alertname: TrimtabControllerNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: trimtab, exported_namespace: team-a, name: broken}
            exp_annotations: {summary: The WasmController team-a/broken is not Ready.}

  - name: failed and stalled objects count, but not waiting ones or WasmControllers
    interval: 1m
    input_series:
      - {series: 'trimtab_objects{job="trimtab", controller="a/note/note", state="failed"}', values: 2x20}
      - {series: 'trimtab_objects{job="trimtab", controller="a/note/note", state="stalled"}', values: 1x20}
      - {series: 'trimtab_objects{job="trimtab", controller="a/note/note", state="waiting"}', values: 9x20}
      - {series: 'trimtab_objects{job="trimtab", controller="wasmcontroller", state="stalled"}', values: 1x20}
    alert_rule_test:
      - {alertname: TrimtabObjectsFailing, eval_time: 14m}
      - alertname: TrimtabObjectsFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: trimtab, controller: a/note/note}
            exp_annotations: {summary: a/note/note fails on 3 of its objects.}

  - name: one panic or timeout is reported for half an hour
    interval: 1m
    input_series:
      - {series: 'controller_runtime_reconcile_panics_total{job="trimtab", controller="a/b/panics"}', values: 0x4 1x40}
      - {series: 'controller_runtime_reconcile_timeouts_total{job="trimtab", controller="a/b/panics"}', values: 0x45}
      - {series: 'controller_runtime_reconcile_panics_total{job="trimtab", controller="a/b/spins"}', values: 0x45}
      - {series: 'controller_runtime_reconcile_timeouts_total{job="trimtab", controller="a/b/spins"}', values: 0x4 1x40}
    alert_rule_test:
      - {alertname: TrimtabRunsAborted, eval_time: 4m}
      - alertname: TrimtabRunsAborted
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: trimtab, controller: a/b/panics}
            exp_annotations: {summary: Runs of a/b/panics panic or run out of time.}
          - exp_labels: {severity: warning, job: trimtab, controller: a/b/spins}
            exp_annotations: {summary: Runs of a/b/spins panic or run out of time.}
      - {alertname: TrimtabRunsAborted, eval_time: 40m}

  - name: a queue counts only while its workers are all busy, unlike a standby's
    interval: 1m
    input_series:
      - {series: 'workqueue_depth{job="trimtab", instance="a", controller="a/b/busy", priority="0"}', values: 50x20}
      - {series: 'controller_runtime_active_workers{job="trimtab", instance="a", controller="a/b/busy"}', values: 8x20}
      - {series: 'controller_runtime_max_concurrent_reconciles{job="trimtab", instance="a", controller="a/b/busy"}', values: 8x20}
      - {series: 'workqueue_depth{job="trimtab", instance="b", controller="a/b/idle", priority="0"}', values: 50x20}
      - {series: 'controller_runtime_active_workers{job="trimtab", instance="b", controller="a/b/idle"}', values: 0x20}
      - {series: 'controller_runtime_max_concurrent_reconciles{job="trimtab", instance="b", controller="a/b/idle"}', values: 8x20}
    alert_rule_test:
      - {alertname: TrimtabWorkersSaturated, eval_time: 14m}
      - alertname: TrimtabWorkersSaturated
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: trimtab, controller: a/b/busy}
            exp_annotations: {summary: "Every worker of a/b/busy is busy, and changes are waiting."}

  - name: a fight counts only if it lasts
    interval: 1m
    input_series:
      - {series: 'trimtab_throttled_runs_total{job="trimtab", controller="a/b/lasting"}', values: 0+30x20}
      - {series: 'trimtab_throttled_runs_total{job="trimtab", controller="a/b/brief"}', values: 0 30x19}
    alert_rule_test:
      - {alertname: TrimtabFight, eval_time: 5m}
      - alertname: TrimtabFight
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: trimtab, controller: a/b/lasting}
            exp_annotations: {summary: a/b/lasting keeps writing the same objects again.}

  - name: a webhook may fail one request in a hundred, but not one in four
    interval: 1m
    input_series:
      - {series: 'controller_runtime_webhook_requests_total{job="trimtab", webhook="a/b/bad", code="200"}', values: 0+75x10}
      - {series: 'controller_runtime_webhook_requests_total{job="trimtab", webhook="a/b/bad", code="503"}', values: 0+25x10}
      - {series: 'controller_runtime_webhook_requests_total{job="trimtab", webhook="a/b/good", code="200"}', values: 0+99x10}
      - {series: 'controller_runtime_webhook_requests_total{job="trimtab", webhook="a/b/good", code="500"}', values: 0+1x10}
    alert_rule_test:
      - {alertname: TrimtabWebhookFailing, eval_time: 4m}
      - alertname: TrimtabWebhookFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: trimtab, webhook: a/b/bad}
            exp_annotations: {summary: The webhook a/b/bad cannot answer 25% of its requests.}

  - name: a webhook is slow when its 99th percentile is over a second
    interval: 1m
    input_series:
      - {series: 'controller_runtime_webhook_latency_seconds_bucket{job="trimtab", webhook="a/b/slow", le="1"}', values: 0+90x15}
      - {series: 'controller_runtime_webhook_latency_seconds_bucket{job="trimtab", webhook="a/b/slow", le="2.5"}', values: 0+100x15}
      - {series: 'controller_runtime_webhook_latency_seconds_bucket{job="trimtab", webhook="a/b/slow", le="+Inf"}', values: 0+100x15}
      - {series: 'controller_runtime_webhook_latency_seconds_bucket{job="trimtab", webhook="a/b/quick", le="1"}', values: 0+100x15}
      - {series: 'controller_runtime_webhook_latency_seconds_bucket{job="trimtab", webhook="a/b/quick", le="+Inf"}', values: 0+100x15}
    alert_rule_test:
      - {alertname: TrimtabWebhookSlow, eval_time: 9m}
      - alertname: TrimtabWebhookSlow
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, job: trimtab, webhook: a/b/slow}
            exp_annotations: {summary: The webhook a/b/slow takes over a second for more than 1% of its requests.}

  - name: absent objects and conflicts are no errors of the API server
    interval: 1m
    input_series:
      - {series: 'rest_client_requests_total{job="trimtab", code="200"}', values: 0+80x15}
      - {series: 'rest_client_requests_total{job="trimtab", code="<error>"}', values: 0+10x15}
      - {series: 'rest_client_requests_total{job="trimtab", code="429"}', values: 0+10x15}
      - {series: 'rest_client_requests_total{job="trimtab-shard1", code="404"}', values: 0+50x15}
      - {series: 'rest_client_requests_total{job="trimtab-shard1", code="409"}', values: 0+50x15}
    alert_rule_test:
      - {alertname: TrimtabApiErrors, eval_time: 9m}
      - alertname: TrimtabApiErrors
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, job: trimtab}
            exp_annotations: {summary: 20% of the requests from trimtab to the API server fail.}
