# One daemon on a Slurm login or controller host.
cluster: ${JOBBUS_CLUSTER:-default}

collectors:
  slurm:
    interval: 30s
    # collect: [jobs, nodes, scheduler, accounting, fairshare]   # to add sshare's figures
    # To ask slurmrestd rather than run Slurm's commands:
    # url: http://127.0.0.1:6820
    # token_file: /etc/jobbus/jwt
  logs:   # progress, from the output that this account may read
  host:

processors:
  lifecycle:
    by: [account]
  cardinality:
    max_jobs: 20000

sinks:
  prometheus:
    listen: 127.0.0.1:9780   # 0.0.0.0:9780 lets a Prometheus on another host scrape it
    admins: [prometheus]     # its account here. Others get no progress, and no private jobs
  web:                       # the page, the history, and `jobbus top`
  json:
    path: events.jsonl
