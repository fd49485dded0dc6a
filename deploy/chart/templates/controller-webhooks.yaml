{{- /* The controller adds each one's caBundle and path. Until then, and while it is down, pods pass unchanged. */ -}}
{{- define "koordlet.webhook" -}}
admissionReviewVersions: [v1]
clientConfig:
  service: {name: koordlet-controller, namespace: {{ .Release.Namespace }}, port: 9443}
rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ .Release.Namespace | quote }}]}
failurePolicy: Ignore
sideEffects: NoneOnDryRun
{{- end }}
{{- if include "koordlet.controller" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: koordlet
  labels:
    {{- include "koordlet.controllerLabels" . | nindent 4 }}
webhooks:
  - name: profiles.koordlet.koordinator.sh
    {{- include "koordlet.webhook" . | nindent 4 }}
    timeoutSeconds: 2
    # For other webhooks' sidecars, and for a LimitRange's defaults, which are filled in a second time.
    reinvocationPolicy: IfNeeded
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: koordlet
  labels:
    {{- include "koordlet.controllerLabels" . | nindent 4 }}
webhooks:
  - name: quotas.koordlet.koordinator.sh
    {{- include "koordlet.webhook" . | nindent 4 }}
    timeoutSeconds: 5
    matchConditions:
      - name: names-a-reclaimed-resource
        expression: |-
          {{- include "koordlet.namesReclaimed" . | nindent 10 }}
{{- end }}
