# Argo Workflows through the Kubernetes API. docs/kubernetes.md has the role that it needs.
cluster: ${JOBBUS_CLUSTER:-default}

collectors:
  argo:
    # In a pod it uses the service account; elsewhere, KUBECONFIG or ~/.kube/config.
    # namespaces: [ml]              # default: all, which takes a ClusterRole
    # lease: jobbus/argo            # with several replicas, only the holder publishes
    # weight_parameter: samples     # a step weighs as much as this input parameter says
    # server: https://argo-server.argo:2746   # Argo Server instead, for offloaded nodes
    # token_file: /var/run/secrets/kubernetes.io/serviceaccount/token

sinks:
  prometheus:
    listen: 127.0.0.1:9780   # 0.0.0.0:9780 lets a Prometheus in another pod scrape it
  web:                       # the page, the history, and `jobbus top`
