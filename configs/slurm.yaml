# One daemon on a Slurm login or controller host.
cluster: ${JOBBUS_CLUSTER:-default}

collectors:
  slurm:
    interval: 30s
  host:

processors:
  lifecycle:
    by: [account]
  cardinality:
    max_jobs: 20000

sinks:
  prometheus:
    listen: 127.0.0.1:9780   # 0.0.0.0:9780 lets a Prometheus on another host scrape it
  json:
    path: events.jsonl
