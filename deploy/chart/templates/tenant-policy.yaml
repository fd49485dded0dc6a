{{- if .Values.tenantPolicy.enabled -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: koordlet-batch-tenants
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # Batch resources cannot be added to a pod later.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: containers
      expression: dyn(object.spec.containers) + dyn(object.spec).?initContainers.orValue([])
    # The API server has already copied each limit without a request into the requests.
    - name: isBatch
      expression: |-
        variables.containers.exists(c,
          c.?resources.?requests.orValue({}).exists(name, name.matches('^kubernetes[.]io/(batch|mid)-')))
    # One container without a limit would leave the whole pod without it. Zero means no limit.
    - name: unlimited
      expression: |-
        variables.containers.filter(c, !['cpu', 'memory'].all(resource,
          [resource, 'kubernetes.io/batch-' + resource, 'kubernetes.io/mid-' + resource].exists(name,
            quantity(c.?resources.?limits[?name].orValue('0')).isGreaterThan(quantity('0'))))
        ).map(c, string(c.name))
  validations:
    - message: batch and mid resources need a namespace labelled koordlet.koordinator.sh/batch=allowed
      reason: Forbidden
      expression: |-
        !variables.isBatch ||
        namespaceObject.metadata.?labels[?'koordlet.koordinator.sh/batch'].orValue('') == 'allowed'
    - messageExpression: |-
        'every container of a batch pod needs limits for kubernetes.io/batch-cpu and ' +
        'kubernetes.io/batch-memory, or for the mid ones; missing in: ' + variables.unlimited.join(', ')
      expression: "!variables.isBatch || variables.unlimited.size() == 0"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: koordlet-batch-tenants
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
spec:
  policyName: koordlet-batch-tenants
  validationActions: [{{ join ", " .Values.tenantPolicy.actions }}]
{{- end }}
