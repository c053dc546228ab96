# Each rule gives one alert however many hubs are scraped: see docs/operations.md.
# The `or` in a job's rule keeps the alert for a job whose owner is not known.
groups:
  - name: jobbus-jobs
    rules:
      - alert: JobbusIdleGpus
        expr: |
          max by (cluster, scheduler, job_id) (jobbus_job_gpu_idle_seconds > 1800)
            * on (cluster, scheduler, job_id) group_left (user, account)
            topk by (cluster, scheduler, job_id) (1, jobbus_job_info)
          or on (cluster, scheduler, job_id)
          max by (cluster, scheduler, job_id) (jobbus_job_gpu_idle_seconds > 1800)
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_id }} holds a GPU that has been idle for {{ $value | humanizeDuration }}.

      - alert: JobbusJobStalled
        expr: |
          max by (cluster, scheduler, job_id) (jobbus_job_stalled{job_id!=""} == 1)
            * on (cluster, scheduler, job_id) group_left (user, account)
            topk by (cluster, scheduler, job_id) (1, jobbus_job_info)
          or on (cluster, scheduler, job_id)
          max by (cluster, scheduler, job_id) (jobbus_job_stalled{job_id!=""} == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_id }} has stopped making progress.

      - alert: JobbusJobWillBeCutOff
        expr: |
          max by (cluster, scheduler, job_id) (jobbus_job_will_miss_limit{job_id!=""} == 1)
            * on (cluster, scheduler, job_id) group_left (user, account)
            topk by (cluster, scheduler, job_id) (1, jobbus_job_info)
          or on (cluster, scheduler, job_id)
          max by (cluster, scheduler, job_id) (jobbus_job_will_miss_limit{job_id!=""} == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: At its present pace, job {{ $labels.job_id }} will not finish within its time limit.

      - alert: JobbusJobLossNotFinite
        expr: |
          max by (cluster, scheduler, job_id) (jobbus_job_loss_not_finite{job_id!=""} == 1)
            * on (cluster, scheduler, job_id) group_left (user, account)
            topk by (cluster, scheduler, job_id) (1, jobbus_job_info)
          or on (cluster, scheduler, job_id)
          max by (cluster, scheduler, job_id) (jobbus_job_loss_not_finite{job_id!=""} == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The loss of job {{ $labels.job_id }} has turned NaN or infinite.

      - alert: JobbusJobNearMemoryLimit
        expr: |
          max by (cluster, scheduler, job_id) (
            jobbus_job_memory_unreclaimable_bytes{job_id!=""} / jobbus_job_memory_limit_bytes >= 0.9
          )
            * on (cluster, scheduler, job_id) group_left (user, account)
            topk by (cluster, scheduler, job_id) (1, jobbus_job_info)
          or on (cluster, scheduler, job_id)
          max by (cluster, scheduler, job_id) (
            jobbus_job_memory_unreclaimable_bytes{job_id!=""} / jobbus_job_memory_limit_bytes >= 0.9
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_id }} uses {{ $value | humanizePercentage }} of its memory limit on a node.

  - name: jobbus-gpus
    rules:
      # A code's first error makes its series, which increase() cannot see: hence the `or`.
      # The `and` keeps an old count from looking new after a gap in the scrapes.
      - alert: JobbusGpuFault
        expr: |
          group by (cluster, node, uuid, code) (
            increase(jobbus_gpu_xid_errors_total{code!~"13|31|43|45"}[15m]) > 0
            or (
              jobbus_gpu_xid_errors_total{code!~"13|31|43|45"} > 0
              unless on (cluster, node, uuid, code) jobbus_gpu_xid_errors_total offset 15m
              and on (cluster, node, uuid) jobbus_gpu_up offset 15m
            )
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.node }} has had XID error {{ $labels.code }}."

      - alert: JobbusGpuLost
        expr: max by (cluster, node, uuid) (jobbus_gpu_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.node }} is lost, or needs a reset."

  - name: jobbus-nodes
    rules:
      - alert: JobbusNodeDown
        expr: max by (cluster, scheduler, node) (jobbus_node_info{state="down"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scheduler }} says that {{ $labels.node }} is down."

      - alert: JobbusGpusStranded
        expr: |
          max by (cluster, scheduler, gpu_type) (jobbus_stranded_gpus > 0)
          and on (cluster, scheduler) jobbus_pending_gpus > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Jobs wait for GPUs, while {{ $value }} are idle on nodes with no CPU or memory left.

  - name: jobbus-health
    rules:
      - alert: JobbusNodeSilent
        expr: max by (cluster, node) (jobbus_agent_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No hub hears from {{ $labels.node }}.

      # min, since two hubs of one name may each run a collector of their own.
      - alert: JobbusCollectorDown
        expr: min by (cluster, node, collector) (jobbus_collector_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.collector }} collector on {{ $labels.node }} is failing. Its log says why.

      - alert: JobbusSeriesDropped
        expr: max by (cluster, family) (jobbus_series_dropped) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.family }} is over its limit by {{ $value }} series."

      - alert: JobbusSeriesWithheld
        expr: max by (cluster, node, subject) (jobbus_series_withheld) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} withholds {{ $value }} series from Prometheus. Set `admins` or `auth`."

      - alert: JobbusQueueRestricted
        expr: max by (cluster, scheduler) (jobbus_queue_restricted) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scheduler }} hides other users' jobs from jobbus, so its counts are too low."

      # As for JobbusGpuFault, a reason's first drop makes its series.
      # Drops that a job brings on itself are only `info`.
      - alert: JobbusEventsDropped
        expr: |
          group by (cluster, node, component, reason) (
            increase(jobbus_events_dropped_total[15m]) > 0
            or (
              jobbus_events_dropped_total > 0
              unless on (cluster, node, component, reason)
              last_over_time(jobbus_events_dropped_total[1h] offset 15m)
            )
          )
        labels:
          severity: >-
            {{ if match "^(permission_denied|not_found|not_regular|wrong_owner|output_skipped|too_many_meters|too_many_streams|too_many_requests|bad_report|not_in_a_job|scattered_array|leader_change)$" $labels.reason }}info{{ else }}warning{{ end }}
        annotations:
          summary: "{{ $labels.component }} on {{ $labels.node }} has dropped something: {{ $labels.reason }}."

      - alert: JobbusJournalDown
        expr: min by (cluster, node) (jobbus_journal_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} cannot write its state folder, and will lose facts if it stops."

      - alert: JobbusSinkDown
        expr: min by (cluster, node, sink) (jobbus_sink_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.sink }} sink on {{ $labels.node }} is failing. Its log says why.

      - alert: JobbusProcessorDown
        expr: min by (cluster, node, processor) (jobbus_processor_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.processor }} processor on {{ $labels.node }} is failing. Its log says why.

      - alert: JobbusLinkDown
        expr: min by (cluster, node, link) (jobbus_link_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} cannot deliver to the hub at {{ $labels.link }}."

      - alert: JobbusReloadRefused
        expr: min by (cluster, node) (jobbus_config_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} refused its new configuration, and runs the old one."

      - alert: JobbusDown
        expr: up{job=~".*jobbus.*"} == 0 or on () absent(jobbus_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus gets nothing from {{ or $labels.instance "jobbus" }}.
