{{- if include "koordlet.controller" . -}}
{{- $check := dig "admissionCheck" "enabled" false .Values.controller -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "koordlet.controllerMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "koordlet.controllerMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods, namespaces, limitranges, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/status, resourcequotas/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [config.koordinator.sh], resources: [clustercolocationprofiles], verbs: [list, watch]}
  - {apiGroups: [koordlet.koordinator.sh], resources: [nodeagents], verbs: [list, watch, patch]}
  # All of them, to find koord-manager's.
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [koordlet]
    verbs: [list, watch, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: [koordlet-batch-tenants]
    verbs: [list, watch]
  {{- if $check }}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.koordinator.sh], resources: [reservations], verbs: [list, watch]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, admissionchecks, resourceflavors, clusterqueues]
    verbs: [list, watch]
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads/status, admissionchecks/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "koordlet.controllerMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: koordlet-controller}
subjects:
  - {kind: ServiceAccount, name: koordlet-controller, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "koordlet.controllerMetadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [koordlet-controller{{ if $check }}, koordlet-admission-check{{ end }}]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [koordlet-webhook-tls]
    verbs: [list, watch{{ if not (dig "certManager" "enabled" false .Values.controller) }}, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "koordlet.controllerMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: koordlet-controller}
subjects:
  - {kind: ServiceAccount, name: koordlet-controller, namespace: {{ .Release.Namespace }}}
{{- end }}
