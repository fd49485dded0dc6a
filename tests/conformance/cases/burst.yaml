# CPU burst.
- name: burst-default-is-clamped-to-the-quota
  trusted: true
  layouts: [v2-systemd, v2-crio, v1-cgroupfs, v1-real]
  gates: [CPUBurst]
  nodeslo: &on {cpuBurstStrategy: {policy: cpuBurstOnly}}
  pods:
    web: {qos: LS, containers: {a: {limits: {cpu: 5}}, b: {limits: {cpu: 3}}}}
    pinned: {qos: LSR, containers: {app: {limits: {cpu: 2, memory: 1Gi}}}}
    free: {qos: LS, containers: {app: {requests: {cpu: 1}}}}
  expect: {web: {burst: 800000}, web/a: {burst: 500000}, web/b: {burst: 300000}}

- name: burst-annotation-overrides-the-node
  gates: [CPUBurst]
  nodeslo: {cpuBurstStrategy: {policy: cpuBurstOnly, cpuBurstPercent: 50}}
  pods:
    web: &web {qos: LS, containers: {app: {limits: {cpu: 2}}}}
    less: {<<: *web, annotations: {koordinator.sh/cpuBurst: {cpuBurstPercent: 25}}}
    none: {<<: *web, annotations: {koordinator.sh/cpuBurst: {policy: none}}}
  expect: {web: {burst: 100000}, web/app: {burst: 100000}, less: {burst: 50000}, less/app: {burst: 50000}}

- name: burst-broken-annotation-is-named-and-ignored
  gates: [CPUBurst]
  nodeslo: *on
  pods: {web: {<<: *web, annotations: {koordinator.sh/cpuBurst: '{"policy": auto}'}}}
  expect: &bursting {web: {burst: 200000}, web/app: {burst: 200000}}
  warns: [koordinator.sh/cpuBurst]

- name: burst-off-leaves-foreign-values-alone
  gates: [CPUBurst]
  nodeslo: {}
  pods: {web: *web}
  set: {web: {quota: max}, web/app: {quota: 700000, burst: 30000}}

- name: burst-is-undone-when-the-nodeslo-goes
  layouts: [v2-systemd, v1-real]
  gates: [CPUBurst]
  nodeslo: *on
  pods: {web: *web}
  expect: *bursting
  then: [{nodeslo: null}]

- name: burst-makes-way-for-a-resize
  layouts: [v1-real, v2-systemd]
  gates: [CPUBurst]
  nodeslo: *on
  pods: {web: *web}
  expect: *bursting
  then:
    - pods: {web: {containers: {app: {limits: {cpu: 1}, enacted: {limits: {cpu: 2}}}}}}
      expect: {web: {burst: [0, 100000], quota: any}, web/app: {burst: [0, 100000], quota: any}}
    - set: {web/app: {quota: 100000}, web: {quota: 100000}}
      pods: {web: {containers: {app: {enacted: {limits: {cpu: 1}}}}}}
      expect: {web: {burst: 100000}, web/app: {burst: 100000}}
    - {run: restore}

- name: quota-grows-for-a-throttled-container-on-an-idle-node
  layouts: [v2-systemd, v1-cgroupfs]
  gates: [CPUBurst]
  host: {cpus: 16}
  nodeslo: &quota {cpuBurstStrategy: {policy: cfsQuotaBurstOnly}}
  pods:
    web: &hot {qos: LS, containers: {app: {limits: {cpu: 2}, uses: {cpu: 2, throttled: 1}}}}
    calm: {qos: LS, containers: {app: {limits: {cpu: 2}, uses: {cpu: 0.5}}}}
  expect: {web: {quota: [240000, 600000]}, web/app: {quota: [240000, 600000]}}
  then: [{nodeslo: {}}]

- name: quota-stays-on-an-overloaded-node
  gates: [CPUBurst]
  host: {cpus: 16, system: {cpu: 11}}
  nodeslo: *quota
  pods: {web: *hot}

- name: a-quota-that-the-kubelet-left-unlimited-stays-so
  gates: [CPUBurst]
  host: {cpus: 16}
  nodeslo: {cpuBurstStrategy: {policy: auto}}
  pods: {web: *hot}
  set: {web: {quota: max}, web/app: {quota: max}}
