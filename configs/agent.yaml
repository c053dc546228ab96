# One for each node, with or without GPUs. `jobbus init` writes one with keys.
cluster: ${JOBBUS_CLUSTER:-default}
state_dir: ${STATE_DIRECTORY:-~/.local/state/jobbus-agent}

collectors:
  cgroup:
  nvml:
  amdgpu:
  host:
  # reports:    # lets jobs report their progress; it needs /run/jobbus to be writable

bus:
  connect: ["${JOBBUS_HUB:-tcp://127.0.0.1:9781}"]
  key_file: ${JOBBUS_KEY_FILE:-}
  hub_key: ${JOBBUS_HUB_KEY:-}
