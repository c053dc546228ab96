# For `promtool test rules`. test_alerts.py also runs each case with
# a second hub's copy of the series that have no `instance`.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: idle GPUs, of a known and an unknown owner, but not a pause
    interval: 1m
    input_series:
      - {series: 'jobbus_job_gpu_idle_seconds{job_id="1", uuid="a"}', values: 0+60x40}
      - {series: 'jobbus_job_gpu_idle_seconds{job_id="1", uuid="b"}', values: 0+60x40}
      - {series: 'jobbus_job_gpu_idle_seconds{job_id="2", uuid="c"}', values: 0+60x29 0+60x10}
      - {series: 'jobbus_job_gpu_idle_seconds{job_id="3", uuid="d"}', values: 0+60x40}
      - {series: 'jobbus_job_info{job_id="1", user="alice", account="ml"}', values: 1x40}
      - {series: 'jobbus_job_info{job_id="2", user="bob"}', values: 1x40}
      - {series: 'jobbus_job_info{cluster="other", job_id="3", user="bob"}', values: 1x40}
    alert_rule_test:
      - {alertname: JobbusIdleGpus, eval_time: 30m, exp_alerts: []}
      - alertname: JobbusIdleGpus
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", user: alice, account: ml}
            exp_annotations: {summary: Job 1 holds a GPU that has been idle for 35m 0s.}
          - exp_labels: {severity: warning, job_id: "3"}
            exp_annotations: {summary: Job 3 holds a GPU that has been idle for 35m 0s.}

  - name: a stall, while the hubs disagree on the name, but not a short one or the overflow row
    interval: 1m
    input_series:
      - {series: 'jobbus_job_stalled{job_id="1"}', values: 1x10}
      - {series: 'jobbus_job_stalled{job_id="2"}', values: 1x3 0+0x6}
      - {series: 'jobbus_job_stalled{job_id="3"}', values: 1x10}
      - {series: 'jobbus_job_stalled{overflow="true"}', values: 1x10}
      - {series: 'jobbus_job_info{job_id="1", user="alice", job_name="old", instance="a"}', values: 1x10}
      - {series: 'jobbus_job_info{job_id="1", user="alice", job_name="new", instance="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: JobbusJobStalled, eval_time: 4m, exp_alerts: []}
      - alertname: JobbusJobStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", user: alice}
            exp_annotations: {summary: Job 1 has stopped making progress.}
          - exp_labels: {severity: warning, job_id: "3"}
            exp_annotations: {summary: Job 3 has stopped making progress.}

  - name: a job that will be cut off, but not one that is back on time
    interval: 1m
    input_series:
      - {series: 'jobbus_job_will_miss_limit{job_id="1"}', values: 1x10}
      - {series: 'jobbus_job_will_miss_limit{job_id="2"}', values: 1x3 0+0x6}
      - {series: 'jobbus_job_will_miss_limit{job_id="3"}', values: 1x10}
      - {series: 'jobbus_job_will_miss_limit{overflow="true"}', values: 1x10}
      - {series: 'jobbus_job_info{job_id="1", user="alice"}', values: 1x10}
    alert_rule_test:
      - {alertname: JobbusJobWillBeCutOff, eval_time: 4m, exp_alerts: []}
      - alertname: JobbusJobWillBeCutOff
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", user: alice}
            exp_annotations: {summary: "At its present pace, job 1 will not finish within its time limit."}
          - exp_labels: {severity: warning, job_id: "3"}
            exp_annotations: {summary: "At its present pace, job 3 will not finish within its time limit."}

  - name: a loss that stays NaN, but not one that recovers
    interval: 1m
    input_series:
      - {series: 'jobbus_job_loss_not_finite{job_id="1"}', values: 1x10}
      - {series: 'jobbus_job_loss_not_finite{job_id="2"}', values: 1x3 stale}
      - {series: 'jobbus_job_info{job_id="1", user="alice"}', values: 1x10}
    alert_rule_test:
      - {alertname: JobbusJobLossNotFinite, eval_time: 4m, exp_alerts: []}
      - alertname: JobbusJobLossNotFinite
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", user: alice}
            exp_annotations: {summary: The loss of job 1 has turned NaN or infinite.}

  - name: memory on the fullest node, but not below the mark or with no limit
    interval: 1m
    input_series:
      - {series: 'jobbus_job_memory_unreclaimable_bytes{job_id="1", node="n1"}', values: 95x10}
      - {series: 'jobbus_job_memory_unreclaimable_bytes{job_id="1", node="n2"}', values: 10x10}
      - {series: 'jobbus_job_memory_unreclaimable_bytes{job_id="2", node="n1"}', values: 89x10}
      - {series: 'jobbus_job_memory_unreclaimable_bytes{job_id="3", node="n1"}', values: 999x10}
      - {series: 'jobbus_job_memory_unreclaimable_bytes{overflow="true"}', values: 999x10}
      - {series: 'jobbus_job_memory_limit_bytes{job_id="1", node="n1"}', values: 100x10}
      - {series: 'jobbus_job_memory_limit_bytes{job_id="1", node="n2"}', values: 100x10}
      - {series: 'jobbus_job_memory_limit_bytes{job_id="2", node="n1"}', values: 100x10}
      - {series: 'jobbus_job_memory_limit_bytes{overflow="true"}', values: 100x10}
      - {series: 'jobbus_job_info{job_id="1", user="alice"}', values: 1x10}
    alert_rule_test:
      - {alertname: JobbusJobNearMemoryLimit, eval_time: 4m, exp_alerts: []}
      - alertname: JobbusJobNearMemoryLimit
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", user: alice}
            exp_annotations: {summary: Job 1 uses 95% of its memory limit on a node.}

  - name: a first XID error and a later one, but not a job's own bug
    interval: 1m
    input_series:
      - {series: 'jobbus_gpu_up{node="n1", uuid="a"}', values: 1x80}
      - {series: 'jobbus_gpu_xid_errors_total{node="n1", uuid="a", code="79"}', values: _x20 1x29 2x30}
      - {series: 'jobbus_gpu_xid_errors_total{node="n1", uuid="a", code="31"}', values: _x20 1+1x60}
    alert_rule_test:
      - {alertname: JobbusGpuFault, eval_time: 19m, exp_alerts: []}
      - alertname: JobbusGpuFault
        eval_time: 20m
        exp_alerts: &fault
          - exp_labels: {severity: critical, node: n1, uuid: a, code: "79"}
            exp_annotations: {summary: a on n1 has had XID error 79.}
      - {alertname: JobbusGpuFault, eval_time: 40m, exp_alerts: []}
      - {alertname: JobbusGpuFault, eval_time: 51m, exp_alerts: *fault}
      - {alertname: JobbusGpuFault, eval_time: 70m, exp_alerts: []}

  - name: an old XID error is not new after a gap, or on a new hub
    interval: 1m
    input_series:
      - {series: 'jobbus_gpu_up{uuid="a"}', values: 1x9 _x30 1x20}
      - {series: 'jobbus_gpu_xid_errors_total{uuid="a", code="79"}', values: 1x9 _x30 1x20}
      - {series: 'jobbus_gpu_up{uuid="b", instance="a"}', values: 1x60}
      - {series: 'jobbus_gpu_xid_errors_total{uuid="b", code="79", instance="a"}', values: 1x60}
      - {series: 'jobbus_gpu_xid_errors_total{uuid="b", code="79", instance="b"}', values: _x40 1x20}
    alert_rule_test:
      - {alertname: JobbusGpuFault, eval_time: 41m, exp_alerts: []}
      - {alertname: JobbusGpuFault, eval_time: 56m, exp_alerts: []}

  - name: a lost GPU, but not one that is being reset
    interval: 1m
    input_series:
      - {series: 'jobbus_gpu_up{node="n1", uuid="a"}', values: 1 0+0x5}
      - {series: 'jobbus_gpu_up{node="n1", uuid="b"}', values: 1 1 1 0 1 1}
    alert_rule_test:
      - {alertname: JobbusGpuLost, eval_time: 2m, exp_alerts: []}
      - alertname: JobbusGpuLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, node: n1, uuid: a}
            exp_annotations: {summary: "a on n1 is lost, or needs a reset."}

  - name: a node that is down, but not a reboot or a drain
    interval: 1m
    input_series:
      - {series: 'jobbus_node_info{scheduler="slurm", node="n1", state="down"}', values: 1x15}
      - {series: 'jobbus_node_info{scheduler="slurm", node="n2", state="down"}', values: 1x5 stale}
      - {series: 'jobbus_node_info{scheduler="slurm", node="n3", state="drained"}', values: 1x15}
    alert_rule_test:
      - {alertname: JobbusNodeDown, eval_time: 9m, exp_alerts: []}
      - alertname: JobbusNodeDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, scheduler: slurm, node: n1}
            exp_annotations: {summary: slurm says that n1 is down.}

  - name: stranded GPUs, but only while jobs wait for some
    interval: 1m
    input_series:
      - {series: 'jobbus_stranded_gpus{cluster="a"}', values: 3x70}
      - {series: 'jobbus_stranded_gpus{cluster="b"}', values: 3x70}
      - {series: 'jobbus_pending_gpus{cluster="a", queue="gpu"}', values: 8x70}
      - {series: 'jobbus_pending_gpus{cluster="b", queue="gpu"}', values: 0x70}
    alert_rule_test:
      - {alertname: JobbusGpusStranded, eval_time: 59m, exp_alerts: []}
      - alertname: JobbusGpusStranded
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info, cluster: a}
            exp_annotations: {summary: "Jobs wait for GPUs, while 3 are idle on nodes with no CPU or memory left."}

  - name: a silent node, but not a reboot or one that the other hub hears
    interval: 1m
    input_series:
      - {series: 'jobbus_agent_up{node="n1"}', values: 0+0x15}
      - {series: 'jobbus_agent_up{node="n2"}', values: 0+0x6 1x8}
      - {series: 'jobbus_agent_up{node="n3", instance="a"}', values: 0+0x15}
      - {series: 'jobbus_agent_up{node="n3", instance="b"}', values: 1x15}
    alert_rule_test:
      - {alertname: JobbusNodeSilent, eval_time: 9m, exp_alerts: []}
      - alertname: JobbusNodeSilent
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations: {summary: No hub hears from n1.}

  - name: a failing collector, also on one hub of two, but not one that fails now and then
    interval: 1m
    input_series:
      - {series: 'jobbus_collector_up{node="n1", collector="nvml"}', values: 0+0x15}
      - {series: 'jobbus_collector_up{node="n1", collector="host"}', values: 0+0x5 1 0+0x8}
      - {series: 'jobbus_collector_up{node="hub", collector="argo", instance="a"}', values: 0+0x15}
      - {series: 'jobbus_collector_up{node="hub", collector="argo", instance="b"}', values: 1x15}
    alert_rule_test:
      - {alertname: JobbusCollectorDown, eval_time: 9m, exp_alerts: []}
      - alertname: JobbusCollectorDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, collector: nvml}
            exp_annotations: {summary: The nvml collector on n1 is failing. Its log says why.}
          - exp_labels: {severity: warning, node: hub, collector: argo}
            exp_annotations: {summary: The argo collector on hub is failing. Its log says why.}

  - name: dropped series, but not a burst
    interval: 1m
    input_series:
      - {series: 'jobbus_series_dropped{family="jobbus_job_info"}', values: 12x20}
      - {series: 'jobbus_series_dropped{family="jobbus_jobs"}', values: 3x5 stale}
    alert_rule_test:
      - {alertname: JobbusSeriesDropped, eval_time: 14m, exp_alerts: []}
      - alertname: JobbusSeriesDropped
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, family: jobbus_job_info}
            exp_annotations: {summary: jobbus_job_info is over its limit by 12 series.}

  - name: a hub that is down, and then no target at all, but not another exporter
    interval: 1m
    input_series:
      - {series: 'up{job="jobbus", instance="a"}', values: 1x9 0+0x9 stale}
      - {series: 'up{job="node", instance="c"}', values: 0+0x30}
      - {series: 'jobbus_build_info{instance="a"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: JobbusDown, eval_time: 14m, exp_alerts: []}
      - alertname: JobbusDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: jobbus, instance: a}
            exp_annotations: {summary: Prometheus gets nothing from a.}
      - alertname: JobbusDown
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Prometheus gets nothing from jobbus.}

  - name: each other sign of loss, once it has lasted
    interval: 1m
    input_series:
      - {series: 'jobbus_journal_up{node="n1"}', values: 0+0x20}
      - {series: 'jobbus_sink_up{node="n1", sink="json"}', values: 0+0x20}
      - {series: 'jobbus_processor_up{node="n1", processor="compat"}', values: 0+0x20}
      - {series: 'jobbus_link_up{node="n1", link="hub2"}', values: 0+0x20}
      - {series: 'jobbus_config_up{node="n1"}', values: 0+0x20}
      - {series: 'jobbus_queue_restricted{scheduler="slurm"}', values: 1x20}
      - {series: 'jobbus_series_withheld{node="n1", subject="jobs"}', values: 7x20}
    alert_rule_test:
      - {alertname: JobbusJournalDown, eval_time: 1m, exp_alerts: []}
      - alertname: JobbusJournalDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, node: n1}
            exp_annotations: {summary: "n1 cannot write its state folder, and will lose facts if it stops."}
      - {alertname: JobbusSinkDown, eval_time: 9m, exp_alerts: []}
      - alertname: JobbusSinkDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, sink: json}
            exp_annotations: {summary: "The json sink on n1 is failing. Its log says why."}
      - {alertname: JobbusProcessorDown, eval_time: 4m, exp_alerts: []}
      - alertname: JobbusProcessorDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, processor: compat}
            exp_annotations: {summary: "The compat processor on n1 is failing. Its log says why."}
      - {alertname: JobbusLinkDown, eval_time: 9m, exp_alerts: []}
      - alertname: JobbusLinkDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, link: hub2}
            exp_annotations: {summary: "n1 cannot deliver to the hub at hub2."}
      - {alertname: JobbusReloadRefused, eval_time: 9m, exp_alerts: []}
      - alertname: JobbusReloadRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations: {summary: "n1 refused its new configuration, and runs the old one."}
      - {alertname: JobbusQueueRestricted, eval_time: 14m, exp_alerts: []}
      - alertname: JobbusQueueRestricted
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, scheduler: slurm}
            exp_annotations: {summary: "slurm hides other users' jobs from jobbus, so its counts are too low."}
      - {alertname: JobbusSeriesWithheld, eval_time: 14m, exp_alerts: []}
      - alertname: JobbusSeriesWithheld
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, subject: jobs}
            exp_annotations: {summary: "n1 withholds 7 series from Prometheus. Set `admins` or `auth`."}

  - name: a first drop and a further one, but not an old count or a gap in the scrapes
    interval: 1m
    input_series:
      - {series: 'jobbus_events_dropped_total{node="n1", component="json", reason="journal_full"}', values: _x30 5x30}
      - {series: 'jobbus_events_dropped_total{node="n1", component="logs", reason="not_found"}', values: 1x29 2x30}
      - {series: 'jobbus_events_dropped_total{node="n2", component="hub", reason="garbage"}', values: 3x5 _x20 3x35}
    alert_rule_test:
      - {alertname: JobbusEventsDropped, eval_time: 28m, exp_alerts: []}
      - alertname: JobbusEventsDropped
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, component: json, reason: journal_full}
            exp_annotations: {summary: "json on n1 has dropped something: journal_full."}
          - exp_labels: {severity: info, node: n1, component: logs, reason: not_found}
            exp_annotations: {summary: "logs on n1 has dropped something: not_found."}
      - {alertname: JobbusEventsDropped, eval_time: 50m, exp_alerts: []}
