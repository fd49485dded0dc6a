{{- if .Values.ownNodePolicy.enabled -}}
# An Eviction does not say where its pod runs, so the second policy takes the namespace's pods as its parameters.
# That costs one evaluation for each of them. The first makes the agent label its Evictions, so that nobody else pays.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: koordlet-labels-evictions
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - name: from-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:koordlet'
  validations:
    - message: koordlet may evict only with its label on the Eviction
      reason: Forbidden
      expression: dyn(object).metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'koordlet'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: koordlet-labels-evictions
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
spec:
  policyName: koordlet-labels-evictions
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: koordlet-own-pods
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    objectSelector:
      matchLabels:
        {{- include "koordlet.labels" . | nindent 8 }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - name: the-victim
      expression: params.metadata.name == request.name
  validations:
    - message: koordlet may evict only pods of its own node
      reason: Forbidden
      expression: |-
        params.spec.?nodeName.orValue('') in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: koordlet-own-pods
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
spec:
  policyName: koordlet-own-pods
  # Every pod of the request's namespace. In an empty one there is nothing to evict.
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- end }}
