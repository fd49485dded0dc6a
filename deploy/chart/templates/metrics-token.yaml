{{- if not .Values.metrics.tokenSecret -}}
{{- $found := lookup "v1" "Secret" .Release.Namespace (include "koordlet.tokenSecret" .) -}}
{{- if not (include "koordlet.foreign" (list . $found)) -}}
# It shows pods' names in the agents' metrics, and is good for nothing else.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "koordlet.tokenSecret" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" "" $found | default (randAlphaNum 43 | b64enc) | quote }}
{{- end }}
{{- end }}
