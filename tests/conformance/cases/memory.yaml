# Memory QoS.
- name: memory-protection-sums-up-the-tree
  layouts: [v2-systemd, v2-cgroupfs]
  gates: [CgroupReconcile]
  nodeslo: &ls
    resourceQOSStrategy:
      lsClass: {memoryQOS: {enable: true, minLimitPercent: 50, lowLimitPercent: 100, throttlingPercent: 75}}
  pods:
    web: &web {qos: LS, containers: {app: {requests: {memory: 1Gi}, limits: {memory: 2Gi}}}}
    cache: {qos: LS, containers: {app: {requests: {memory: 4Gi}, limits: {memory: 8Gi}}}}
  expect:
    web/app: {memory.min: 512Mi, memory.low: 1Gi, memory.high: 1792Mi}
    web: {memory.min: 512Mi, memory.low: 1Gi}
    cache/app: {memory.min: 2Gi, memory.low: 4Gi, memory.high: 7Gi}
    cache: {memory.min: 2Gi, memory.low: 4Gi}
    "@burstable": {memory.min: 2560Mi, memory.low: 5Gi}
    "@root": {memory.min: 2560Mi, memory.low: 5Gi}
  then: [{nodeslo: {resourceQOSStrategy: {lsClass: {memoryQOS: {enable: false, minLimitPercent: 50}}}}}]

- name: memory-high-without-a-limit-uses-the-node
  gates: [CgroupReconcile]
  host: {memory: 1Gi}
  nodeslo: {resourceQOSStrategy: {beClass: {memoryQOS: {enable: true, throttlingPercent: 80}}}}
  pods: {job: {qos: BE, containers: {main: {}}}}
  expect: {job/main: {memory.high: 858992640}}

- name: memory-batch-pods-use-batch-memory
  gates: [CgroupReconcile]
  nodeslo: {resourceQOSStrategy: {beClass: {memoryQOS: {enable: true, throttlingPercent: 50}}}}
  pods: {job: {qos: BE, containers: {main: {requests: {batch-memory: 1Gi}, limits: {batch-memory: 3Gi}}}}}
  expect: {job/main: {memory.high: 2Gi}}

- name: memory-annotation-opts-out
  trusted: true
  gates: [CgroupReconcile]
  nodeslo: *ls
  pods: {web: {<<: *web, annotations: {koordinator.sh/memoryQOS: {policy: none}}}}

- name: memory-oom-group-never-goes-above-the-pod
  gates: [CgroupReconcile]
  nodeslo:
    resourceQOSStrategy:
      lsrClass: {memoryQOS: {enable: true, oomKillGroup: 1}}
      lsClass: {memoryQOS: {enable: true, oomKillGroup: 1}}
  pods: {web: *web}
  expect: {web: {memory.oom.group: 1}}

- name: memory-on-mainline-v1-says-what-it-lacks
  layouts: [v1-cgroupfs]
  gates: [CgroupReconcile]
  nodeslo: *ls
  pods: {web: *web}
  warns: [memory.min]
