# Asks the scheduler, and reads progress from jobs' output. One for each cluster.
cluster: @cluster
node: poller
state_dir: ${STATE_DIRECTORY:-~/.local/state/jobbus-poller}

collectors:
@schedulers
  logs:

bus:
  connect: ["tcp://@hub:9781"]
  key_file: ${JOBBUS_CONFIG_DIR}/poller.key
  hub_key: @hub_key
