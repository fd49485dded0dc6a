apiVersion: v1
kind: ServiceAccount
metadata:
  name: koordlet-admission-check
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: koordlet-admission-check
rules:
  - apiGroups: [""]
    resources: [nodes, pods, limitranges]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.koordinator.sh]
    resources: [reservations]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, admissionchecks, resourceflavors, clusterqueues]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status, admissionchecks/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: koordlet-admission-check
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: koordlet-admission-check}
subjects:
  - {kind: ServiceAccount, name: koordlet-admission-check}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: koordlet-admission-check
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [koordlet-admission-check]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: koordlet-admission-check
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: koordlet-admission-check}
subjects:
  - {kind: ServiceAccount, name: koordlet-admission-check}
