# Measures the jobs on its node, and takes their reports. It suits nodes with or without GPUs.
cluster: @cluster
state_dir: ${STATE_DIRECTORY:-~/.local/state/jobbus-agent}

collectors:
  cgroup:
  nvml:
  amdgpu:
  host:
  reports:

bus:
  connect: ["tcp://@hub:9781"]
  key_file: ${JOBBUS_CONFIG_DIR}/node.key
  hub_key: @hub_key
