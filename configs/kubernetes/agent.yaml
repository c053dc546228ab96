# Measures pods and GPUs on each node. It listens on no port, so it has no probes:
# the hub's jobbus_agent_up shows one that is silent.
apiVersion: v1
kind: ConfigMap
metadata: {name: jobbus-agent, namespace: jobbus}
data:
  jobbus.yaml: |
    cluster: default   # the same as in hub.yaml
    node: ${NODE_NAME}
    state_dir: /var/lib/jobbus
    collectors:
      cgroup: {root: /host/cgroup}
      host: {cgroup_root: /host/cgroup}
      nvml:
      amdgpu:
    bus:
      connect: ["tcp://jobbus-bus:9781"]
      key_file: /etc/jobbus/keys/node.key
      hub_key: ${HUB_KEY}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: jobbus-agent, namespace: jobbus}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: jobbus, app.kubernetes.io/component: agent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: jobbus, app.kubernetes.io/component: agent}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostPID: true   # the driver names a GPU's processes by the host's PIDs
      # runtimeClassName: nvidia   # where that is not the nodes' default runtime
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: jobbus
          image: jobbus
          args: [run, -c, /etc/jobbus/config/jobbus.yaml]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HUB_KEY, valueFrom: {secretKeyRef: {name: jobbus-agent, key: hub.key.pub}}}
            # NVIDIA's runtime then shows it every GPU, though it is allocated none.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/jobbus/config, readOnly: true}
            - {name: keys, mountPath: /etc/jobbus/keys, readOnly: true}
            - {name: state, mountPath: /var/lib/jobbus}
            - {name: cgroup, mountPath: /host/cgroup, readOnly: true}
      volumes:
        - {name: config, configMap: {name: jobbus-agent}}
        - {name: keys, secret: {secretName: jobbus-agent}}
        - {name: state, emptyDir: {}}
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup, type: Directory}}
