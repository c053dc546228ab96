# Joins what the poller and the agents send, keeps the history, and serves both.
cluster: @cluster
node: hub
state_dir: ${STATE_DIRECTORY:-~/.local/state/jobbus-hub}

bus:
  listen: "tcp://@interface:9781"
  key_file: ${JOBBUS_CONFIG_DIR}/hub.key
  allow_file: ${JOBBUS_CONFIG_DIR}/allowed

sinks:
  prometheus:
    listen: "@interface:9780"
    hosts: [@names]
    auth:
      token_file: ${JOBBUS_CONFIG_DIR}/scrape-token
  web:
    listen: "@interface:9782"
    hosts: [@names]
    anonymous: false   # only accounts of the cluster may look
    @identify
    admins: []   # operators, who see every job's progress, and private jobs
