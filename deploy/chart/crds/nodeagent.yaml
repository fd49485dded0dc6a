# Written by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeagents.koordlet.koordinator.sh
spec:
  group: koordlet.koordinator.sh
  names:
    kind: NodeAgent
    listKind: NodeAgentList
    plural: nodeagents
    singular: nodeagent
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          status:
            type: object
            description: Written by the node's agent. The controller sets the verdict
              AgentDown.
            properties:
              verdict:
                type: string
              message:
                type: string
              updated:
                type: string
              namespace:
                type: string
              lending:
                type: boolean
              protected:
                type: boolean
              throttled:
                type: string
              batchPods:
                type: integer
                format: int64
              cpu:
                type: object
                description: Millicores or bytes. Use is known only where the agent
                  samples it.
                properties:
                  requested:
                    type: integer
                    format: int64
                  used:
                    type: integer
                    format: int64
                  taken:
                    type: integer
                    format: int64
                  usedByBatch:
                    type: integer
                    format: int64
              memory:
                type: object
                description: Millicores or bytes. Use is known only where the agent
                  samples it.
                properties:
                  requested:
                    type: integer
                    format: int64
                  used:
                    type: integer
                    format: int64
                  taken:
                    type: integer
                    format: int64
                  usedByBatch:
                    type: integer
                    format: int64
              settings:
                type: object
                description: The versions that the agent has read, of which an empty
                  one stands for no object, and how they fare.
                properties:
                  state:
                    type: string
                    enum:
                    - InForce
                    - NotInForce
                    - PartlyInForce
                  configMap:
                    type: string
                  nodeslo:
                    type: string
                  causes:
                    type: array
                    items:
                      type: string
              faults:
                type: array
                items:
                  type: string
              evictions:
                type: array
                items:
                  type: object
                  properties:
                    time:
                      type: string
                    pod:
                      type: string
                    policy:
                      type: string
                    reason:
                      type: string
    additionalPrinterColumns:
    - name: Verdict
      type: string
      jsonPath: .status.verdict
    - name: Lending
      type: boolean
      jsonPath: .status.lending
    - name: Protected
      type: boolean
      jsonPath: .status.protected
    - name: Batch pods
      type: integer
      jsonPath: .status.batchPods
    - name: Settings
      type: string
      jsonPath: .status.settings.state
    - name: Updated
      type: date
      jsonPath: .status.updated
    - name: Message
      type: string
      jsonPath: .status.message
