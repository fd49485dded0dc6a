# Batch resources become cgroup limits.
- name: batch-limits-on-every-layout
  layouts: [v2-systemd, v2-cgroupfs, v2-crio, v2-kind, v1-cgroupfs, v1-docker, v1-real]
  gates: [BatchResource]
  pods:
    job: &job {qos: BE, containers: {main: {limits: {batch-cpu: 500, batch-memory: 2Gi}}}}
    web: {qos: LS, containers: {app: {requests: {cpu: 1}, limits: {cpu: 2, memory: 1Gi}}}}
  expect: &limited
    job: {shares: 512, quota: 50000, memory.max: 2Gi}
    job/main: {shares: 512, quota: 50000, memory.max: 2Gi}

- name: batch-sidecar-adds-and-init-container-peaks
  gates: [BatchResource]
  pods:
    job:
      qos: BE
      containers:
        fetch: {kind: init, limits: {batch-cpu: 1000, batch-memory: 4Gi}}
        proxy: {kind: sidecar, limits: {batch-cpu: 500, batch-memory: 1Gi}}
        main: {limits: {batch-cpu: 1k, batch-memory: 2Gi}}
  expect:
    job: {shares: 1536, quota: 150000, memory.max: 4Gi}
    job/proxy: {shares: 512, quota: 50000, memory.max: 1Gi}
    job/main: {shares: 1024, quota: 100000, memory.max: 2Gi}

- name: batch-quota-keeps-the-kernel-minimum
  layouts: [v1-real, v1-cgroupfs]
  gates: [BatchResource]
  pods: {job: {qos: BE, containers: {main: {limits: {batch-cpu: 5}}}}}
  expect: {job: {shares: 5, quota: 1000}, job/main: {shares: 5, quota: 1000}}

- name: batch-pod-needs-no-label
  gates: [BatchResource]
  pods: {job: {containers: {main: {limits: {batch-cpu: 500, batch-memory: 2Gi}}}}}
  expect: *limited

- name: batch-quota-follows-cpu-normalization
  gates: [BatchResource]
  node: {annotations: {node.koordinator.sh/cpu-normalization-ratio: "1.2"}}
  pods: {job: *job}
  expect:
    job: {shares: 512, quota: 41667, memory.max: 2Gi}
    job/main: {shares: 512, quota: 41667, memory.max: 2Gi}

- name: batch-drift-is-repaired-then-all-is-restored
  layouts: [v2-systemd, v1-real]
  gates: [BatchResource]
  pods: {job: *job}
  expect: *limited
  then:
    - {set: {job/main: {quota: max}}, expect: *limited}
    - {run: restore}

- name: plan-writes-nothing
  gates: [BatchResource]
  run: plan
  pods: {job: *job}

- name: a-closed-gate-writes-nothing
  gates: []
  pods: {job: *job}

- name: a-paused-pod-keeps-a-manual-edit
  trusted: true
  gates: [BatchResource]
  pods: {job: *job}
  expect: *limited
  then:
    - pods: {job: {annotations: {koordlet.koordinator.sh/pause: "true"}}}
      set: {job/main: {quota: 900000}}
      expect:
        job: {shares: 512, quota: 50000, memory.max: 2Gi}
        job/main: {shares: 512, memory.max: 2Gi}

- name: a-pod-born-paused-is-still-limited
  gates: [BatchResource]
  pods: {job: {<<: *job, annotations: {koordlet.koordinator.sh/pause: "true"}}}
  expect: *limited

- name: batch-limits-never-loosen-native-ones
  gates: [BatchResource]
  pods: {job: {qos: BE, containers: {main: {requests: {batch-cpu: 64000}, limits: {cpu: 1, memory: 1Gi}}}}}
  expect: {job/main: {shares: any}}

- name: batch-pod-with-a-native-sidecar-is-limited-and-named
  gates: [BatchResource]
  pods:
    meshed:
      containers:
        main: {limits: {batch-cpu: 500, batch-memory: 2Gi}}
        proxy: {requests: {cpu: 100m}, limits: {cpu: 1, memory: 1Gi}}
  expect:
    meshed: {quota: 150000, memory.max: 3Gi}
    meshed/main: {shares: any, quota: 50000, memory.max: 2Gi}
  warns: [meshed]
