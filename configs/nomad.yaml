# The same file beside each Nomad server. Only the leader's daemon publishes, so scrape them all.
cluster: ${JOBBUS_CLUSTER:-default}

collectors:
  nomad:
    leader_only: true
    # What is not set here comes from NOMAD_ADDR, NOMAD_TOKEN, NOMAD_CACERT and the like.
    # address: https://127.0.0.1:4646
    # token_file: /etc/jobbus/nomad-token
    # tls:
    #   ca_file: /etc/nomad.d/nomad-agent-ca.pem
    #   cert_file: /etc/jobbus/global-cli-nomad.pem
    #   key_file: /etc/jobbus/global-cli-nomad-key.pem
  host:

processors:
  compat:
    profiles: [nomad]        # adds Nomad's own nomad_nomad_job_summary_* gauges

sinks:
  prometheus:
    listen: 127.0.0.1:9780   # 0.0.0.0:9780 lets a Prometheus on another host scrape it
  web:                       # the page, the history, and `jobbus top`
