# A Slurm cluster's metrics to StatsD, while its dashboards move from untagged keys to tags.
cluster: ${JOBBUS_CLUSTER:-default}

collectors:
  slurm:
    interval: 30s
  host:

sinks:
  statsd:
    address: udp://127.0.0.1:8125   # or tcp://HOST:PORT, unix://PATH, unixgram://PATH
    mode: both                      # tagged once nothing reads the untagged keys
    tags: dogstatsd                 # or influx, graphite
    # Per-job families get untagged keys only if named; "*" keeps all the others.
    # include: ["*", jobbus_job_allocated_gpus]
  web:                              # the page, the history, and `jobbus top`
