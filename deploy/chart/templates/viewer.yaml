# What `koordlet status` reads. They are bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: koordlet-viewer
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [slo-controller-config], verbs: [get, list, watch]}
  - {apiGroups: [koordlet.koordinator.sh], resources: [nodeagents], verbs: [get, list, watch]}
  - {apiGroups: [slo.koordinator.sh], resources: [nodeslos], verbs: [get, list, watch]}
  - {apiGroups: [config.koordinator.sh], resources: [clustercolocationprofiles], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: koordlet-viewer
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
