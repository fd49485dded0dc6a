# What koord-scheduler and koord-manager ask of the node.
- name: cpuset-from-the-scheduler
  trusted: true
  layouts: [v2-systemd, v1-cgroupfs]
  gates: [CPUSetAllocator]
  pods:
    db:
      qos: LSR
      annotations: {scheduling.koordinator.sh/resource-status: {cpuset: 2-3}}
      containers: {app: {limits: {cpu: 2, memory: 1Gi}}}
    web: {qos: LS, containers: {app: {requests: {cpu: 1}}}}
  expect:
    db: {quota: max}
    db/app: {cpuset: 2-3, quota: max}
    db/@sandbox: {cpuset: 2-3}
    web/app: {cpuset: "0-1,4-7"}
    web/@sandbox: {cpuset: "0-1,4-7"}
  then: [{run: restore}]

- name: normalization-and-burst-share-one-quota
  gates: [CPUNormalization, CPUBurst]
  node: &halved {annotations: {node.koordinator.sh/cpu-normalization-ratio: "2.00"}}
  nodeslo: &burst {cpuBurstStrategy: {policy: cpuBurstOnly}}
  pods: &web {web: {qos: LS, containers: {app: {limits: {cpu: 2}}}}}
  expect: {web: {quota: 100000, burst: 100000}, web/app: {quota: 100000, burst: 100000}}
  then: [{run: restore}]

- name: normalization-on-v1-lets-the-runtime-write-its-quota-again
  layouts: [v1-real]
  gates: [CPUNormalization, CPUBurst]
  node: *halved
  nodeslo: *burst
  pods: *web
  expect: &containers-only {web: {burst: 100000}, web/app: {quota: 100000, burst: 100000}}
  then:
    - {set: {web/app: {quota: 200000}}, expect: *containers-only}
    - {run: restore}

- name: a-pod-cannot-claim-more-cpus-than-it-requests
  gates: [CPUSetAllocator]
  pods:
    greedy:
      qos: LSR
      annotations: {scheduling.koordinator.sh/resource-status: {cpuset: 0-6}}
      containers: {app: {limits: {cpu: 1, memory: 1Gi}}}
    web: {qos: LS, containers: {app: {requests: {cpu: 1}}}}
  warns: [resource-status]

- name: system-settings
  gates: [SystemConfig]
  host: {memory: 512Gi}
  nodeslo: {systemStrategy: {minFreeKbytesFactor: 88, watermarkScaleFactor: 99}}
  pods: {}
  expect: {vm: {min_free_kbytes: 4724464, watermark_scale_factor: 99}}
  then: [{nodeslo: {}}]
