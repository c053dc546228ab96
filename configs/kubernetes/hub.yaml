# Watches Jobs and Argo's workflows, joins them with what the agents measure, and serves the metrics.
apiVersion: v1
kind: ConfigMap
metadata: {name: jobbus-hub, namespace: jobbus}
data:
  jobbus.yaml: |
    cluster: default   # the same as in agent.yaml
    node: hub
    state_dir: /var/lib/jobbus
    collectors:
      kubernetes_jobs:
      argo:   # delete this line where Argo is not installed
    bus:
      listen: tcp://0.0.0.0:9781
      key_file: /etc/jobbus/keys/hub.key
      allow_file: /etc/jobbus/keys/allowed
    sinks:
      prometheus:
        listen: 0.0.0.0:9780
        hosts: [jobbus-metrics, jobbus-metrics.jobbus, jobbus-metrics.jobbus.svc, jobbus-metrics.jobbus.svc.cluster.local]
        # auth: {token_file: /etc/jobbus/keys/scrape-token}   # without it, scrapes get only totals
      web:
      json: {path: "-"}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: jobbus-hub, namespace: jobbus}
spec:
  accessModes: [ReadWriteOnce]   # SQLite needs a disk, not a network file system
  resources: {requests: {storage: 1Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: jobbus-hub, namespace: jobbus}
spec:
  replicas: 1
  strategy: {type: Recreate}   # one daemon at a time holds the state folder
  selector:
    matchLabels: {app.kubernetes.io/name: jobbus, app.kubernetes.io/component: hub}
  template:
    metadata:
      labels: {app.kubernetes.io/name: jobbus, app.kubernetes.io/component: hub}
    spec:
      serviceAccountName: jobbus
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: jobbus
          image: jobbus
          args: [run, -c, /etc/jobbus/config/jobbus.yaml]
          ports:
            - {name: metrics, containerPort: 9780}
            - {name: bus, containerPort: 9781}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 100m, memory: 256Mi}   # it grows with the jobs: docs/performance.md
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/jobbus/config, readOnly: true}
            - {name: keys, mountPath: /etc/jobbus/keys, readOnly: true}
            - {name: state, mountPath: /var/lib/jobbus}
      volumes:
        - {name: config, configMap: {name: jobbus-hub}}
        - {name: keys, secret: {secretName: jobbus-hub}}
        - {name: state, persistentVolumeClaim: {claimName: jobbus-hub}}
---
apiVersion: v1
kind: Service
metadata:
  name: jobbus-metrics
  namespace: jobbus
  labels: {app.kubernetes.io/name: jobbus}
spec:
  selector: {app.kubernetes.io/name: jobbus, app.kubernetes.io/component: hub}
  ports: [{name: metrics, port: 9780, targetPort: metrics}]
---
apiVersion: v1
kind: Service
metadata: {name: jobbus-bus, namespace: jobbus}
spec:
  publishNotReadyAddresses: true   # a new hub waits for its agents before it is ready
  selector: {app.kubernetes.io/name: jobbus, app.kubernetes.io/component: hub}
  ports: [{name: bus, port: 9781, targetPort: bus}]
