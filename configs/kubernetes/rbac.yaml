# The least rights for the `kubernetes_jobs` and `argo` collectors. Agents have none.
apiVersion: v1
kind: ServiceAccount
metadata: {name: jobbus, namespace: jobbus}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: jobbus}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [argoproj.io], resources: [workflows], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}   # unless `nodes: false`
---
# With `namespaces`, replace this with a RoleBinding in each of them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: jobbus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: jobbus}
subjects: [{kind: ServiceAccount, name: jobbus, namespace: jobbus}]
---
# Not bound. For the `logs` collector, bind it where jobbus may read what pods print.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: jobbus-logs}
rules:
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
# Not bound. For `lease`, bind it in the Lease's namespace alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: jobbus-lease}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
