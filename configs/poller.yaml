# One for each cluster, on a host where squeue works. `jobbus init` writes one with keys.
cluster: ${JOBBUS_CLUSTER:-default}
node: poller
state_dir: ${STATE_DIRECTORY:-~/.local/state/jobbus-poller}

collectors:
  slurm:
  logs:

bus:
  connect: ["${JOBBUS_HUB:-tcp://127.0.0.1:9781}"]
  key_file: ${JOBBUS_KEY_FILE:-}
  hub_key: ${JOBBUS_HUB_KEY:-}
