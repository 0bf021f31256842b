# What `rehome agent` needs. It never reads a Secret or a ConfigMap, and cannot create or run anything.
apiVersion: v1
kind: Namespace
metadata:
  name: rehome
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rehome-agent
  namespace: rehome
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rehome-agent
rules:
  # The mirror.
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, replicationcontrollers, services, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [metrics.k8s.io]
    resources: [nodes, pods]
    verbs: [list]
  # Evictions, each after a fresh read, and the Events that explain them.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  # Cordons, taints and labels.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rehome-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rehome-agent}
subjects:
  - {kind: ServiceAccount, name: rehome-agent, namespace: rehome}
---
# The roles below reach further, so each is bound only by those who use its feature.
# Shutdowns, --disable-eviction, and deadlines that may override budgets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rehome-agent-delete
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
---
# Scale-downs: a deletion cost on the chosen pods, then the count.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rehome-agent-scale
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments/scale, replicasets/scale, statefulsets/scale]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [replicationcontrollers/scale]
    verbs: [get, patch]
---
# Surge: the count and its note go in one write, which the scale subresource cannot do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rehome-agent-surge
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, patch]
