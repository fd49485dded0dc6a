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
  # Nothing below is evaluated for any other pod, so no error in it can refuse one.
  # The API server has already copied each limit without a request into the requests.
  matchConditions:
    - name: names-a-reclaimed-resource
      expression: |-
        {{- include "koordlet.namesReclaimed" . | nindent 8 }}
  variables:
    - name: containers
      expression: dyn(object.spec.containers) + dyn(object.spec).?initContainers.orValue([])
    # By now 2000m has become 2, so it is known by its size: the kernel cannot enforce less than 10 millicores.
    - name: misspelt
      expression: |-
        variables.containers.filter(c, ['kubernetes.io/batch-cpu', 'kubernetes.io/mid-cpu'].exists(name,
          !quantity(c.?resources.?requests[?name].orValue('0')).isInteger() ||
          [quantity(c.?resources.?limits[?name].orValue('0'))].exists(limit,
            !limit.isInteger() || (limit.asInteger() > 0 && limit.asInteger() < 10)))
        ).map(c, string(c.name))
    # One container without a limit would leave the whole pod without it. Zero means no limit.
    - name: unlimited
      expression: |-
        variables.containers.filter(c, !['cpu', 'memory'].all(resource,
          [resource, 'kubernetes.io/batch-' + resource, 'kubernetes.io/mid-' + resource].exists(name,
            quantity(c.?resources.?limits[?name].orValue('0')).isGreaterThan(quantity('0'))))
        ).map(c, string(c.name))
  validations:
    - message: batch and mid resources need a namespace labelled koordlet.koordinator.sh/batch=allowed, or =all
      reason: Forbidden
      expression: |-
        namespaceObject.metadata.?labels[?'koordlet.koordinator.sh/batch'].orValue('') in ['allowed', 'all']
    - messageExpression: |-
        'every container of a batch pod needs limits for kubernetes.io/batch-cpu and ' +
        'kubernetes.io/batch-memory, or for the mid ones; missing in: ' + variables.unlimited.join(', ')
      expression: variables.unlimited.size() == 0
    - messageExpression: |-
        'kubernetes.io/batch-cpu and mid-cpu count whole millicores, with no unit, and a limit is at least 10: ' +
        'write 500 for 500m or 0.5, and 2000 for 2000m or 2 cores; wrong in: ' + variables.misspelt.join(', ')
      expression: variables.misspelt.size() == 0
    # Any namespace may use these classes, and the agent never evicts such a pod.
    - message: a pod on batch or mid resources cannot have a system-critical priority class
      reason: Forbidden
      expression: dyn(object.spec).?priority.orValue(0) < 2000000000
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: koordlet-batch-tenants
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
spec:
  policyName: koordlet-batch-tenants
  # A dry run refuses nobody.
  validationActions: [{{ .Values.dryRun | ternary "Warn, Audit" (join ", " .Values.tenantPolicy.actions) }}]
{{- end }}
