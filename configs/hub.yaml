# Joins what the agents and the poller send, and serves it. `jobbus init` writes one with keys.
cluster: ${JOBBUS_CLUSTER:-default}
node: hub
state_dir: ${STATE_DIRECTORY:-~/.local/state/jobbus-hub}

bus:
  listen: ${JOBBUS_LISTEN:-tcp://127.0.0.1:9781}
  key_file: ${JOBBUS_KEY_FILE:-}
  allow_file: ${JOBBUS_ALLOW_FILE:-}

sinks:
  prometheus: {listen: "${JOBBUS_METRICS:-127.0.0.1:9780}", admins: [prometheus]}
  web: {listen: "${JOBBUS_WEB:-127.0.0.1:9782}"}
  json: {path: "-"}
