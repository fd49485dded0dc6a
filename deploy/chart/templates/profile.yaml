{{- /* Helm upgrades no CRD, so it may be missing. A tool that only renders the chart cannot know, and gets the profile. */ -}}
{{- define "koordlet.profilesServed" -}}
{{- $served := .Capabilities.APIVersions.Has "config.koordinator.sh/v1alpha1/ClusterColocationProfile" -}}
{{- if or $served (not (lookup "v1" "Namespace" "" "kube-system")) }}served{{ end -}}
{{- end }}
{{- if and (include "koordlet.controller" .) (include "koordlet.profilesServed" .) -}}
{{- if dig "profile" "create" true .Values.controller -}}
apiVersion: config.koordinator.sh/v1alpha1
kind: ClusterColocationProfile
metadata:
  name: koordlet-batch
  labels:
    {{- include "koordlet.controllerLabels" . | nindent 4 }}
spec:
  namespaceSelector:
    matchLabels: {koordlet.koordinator.sh/batch: all}
  selector:
    matchExpressions:
      - {key: koordlet.koordinator.sh/batch, operator: NotIn, values: [never]}
  qosClass: BE
  priorityClassName: koord-batch
{{- end }}
{{- end }}
