# annotationRules.
- name: rules-cap-honours-less-and-undoes-more
  trusted: true
  gates: [CPUBurst, CgroupReconcile]
  nodeslo: &operator
    cpuBurstStrategy: {policy: cpuBurstOnly, cpuBurstPercent: 50}
    resourceQOSStrategy: {lsClass: {memoryQOS: {enable: true, minLimitPercent: 50, throttlingPercent: 50}}}
  pods:
    more:
      qos: LS
      containers: &app {app: {requests: {memory: 1Gi}, limits: {cpu: 2, memory: 2Gi}}}
      annotations:
        koordinator.sh/cpuBurst: {cpuBurstPercent: 100}
        koordinator.sh/memoryQOS: {minLimitPercent: 100, throttlingPercent: 75}
    less:
      qos: LS
      containers: *app
      annotations:
        koordinator.sh/cpuBurst: {cpuBurstPercent: 25}
        koordinator.sh/memoryQOS: {minLimitPercent: 25, throttlingPercent: 25}
  expect:
    more: {burst: 200000, memory.min: 1Gi}
    more/app: {burst: 200000, memory.min: 1Gi, memory.high: 1792Mi}
    less: &less {burst: 50000, memory.min: 256Mi}
    less/app: &less-app {burst: 50000, memory.min: 256Mi, memory.high: 1280Mi}
    "@burstable": {memory.min: 1280Mi}
    "@root": {memory.min: 1280Mi}
  then:
    - config: {koordlet-config: {clusterStrategy: {annotationRules: [{namespaces: ["def*"], default: cap}]}}}
      expect:
        more: &class {burst: 100000, memory.min: 512Mi}
        more/app: &class-app {burst: 100000, memory.min: 512Mi, memory.high: 1536Mi}
        less: *less
        less/app: *less-app
        "@burstable": {memory.min: 768Mi}
        "@root": {memory.min: 768Mi}
      warns: ["default/more: annotationRules[0] in the ConfigMap caps koordinator.sh/cpuBurst, koordinator.sh/memoryQOS"]
    - nodeslo:
        <<: *operator
        extensions: {koordlet: {annotationRules: [{namespaces: [other], default: allow}, {namespaces: ["*"], default: ignore}]}}
      expect:
        {more: *class, more/app: *class-app, less: *class, less/app: *class-app, "@burstable": {memory.min: 1Gi}, "@root": {memory.min: 1Gi}}
      warns: ["default/less: annotationRules[1] in the NodeSLO ignores"]

- name: rules-broken-at-the-first-start-cap-everything
  layouts: [v1-real]
  gates: [CPUBurst]
  nodeslo: null
  config: {koordlet-config: '{"clusterStrategy": {"annotationRules": [{"namespaces": ["*"], "default": cap}]}}'}
  pods: {web: {qos: LS, containers: *app, annotations: {koordinator.sh/cpuBurst: {policy: auto}}, namespace: kube-system}}
  expect: {web: {burst: 200000}, web/app: {burst: 200000}}
  warns: [every namespace is capped, the fallback for misspelt annotationRules caps koordinator.sh/cpuBurst]
  then:
    - config: {koordlet-config: {clusterStrategy: {annotationRules: [{namespaces: ["*"], default: cap}]}}}
