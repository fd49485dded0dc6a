# Cache and memory-bandwidth classes.
- name: resctrl-intel
  layouts: [v2-systemd, v1-cgroupfs]
  gates: [RdtResctrl]
  host: {resctrl: {cbm_mask: 3ff, schemata: "L3:0=3ff;1=3ff\nMB:0=100;1=100"}}
  nodeslo:
    resourceQOSStrategy:
      lsClass: {resctrlQOS: {enable: true, catRangeStartPercent: 10, catRangeEndPercent: 85}}
      beClass: {resctrlQOS: {enable: true, mbaPercent: 85}}
  pods: &pods {job: {qos: BE, containers: {main: {}}}, web: {qos: LS, containers: {app: {requests: {cpu: 1}}}}}
  expect:
    resctrl/LS: {schemata: "L3:0=1fe;1=1fe"}
    resctrl/BE: {schemata: "L3:0=7;1=7\nMB:0=90;1=90"}
  then: [{run: restore}]

- name: resctrl-amd-bandwidth-is-absolute
  gates: [RdtResctrl]
  host: {vendor: AuthenticAMD, resctrl: {cbm_mask: ffff, schemata: "L3:0=ffff;1=ffff\nMB:0=2048;1=2048"}}
  nodeslo:
    resourceQOSStrategy:
      lsClass: {resctrlQOS: {enable: true}}
      beClass: {resctrlQOS: {enable: true, mbaPercent: 80}}
  pods: *pods
  expect: {resctrl/BE: {schemata: "L3:0=1f;1=1f\nMB:0=128;1=128"}}

- name: resctrl-hygon-has-amds-units
  gates: [RdtResctrl]
  host: {vendor: HygonGenuine, resctrl: {cbm_mask: ffff, schemata: "L3:0=ffff\nMB:0=2048"}}
  nodeslo: {resourceQOSStrategy: {beClass: {resctrlQOS: {enable: true, mbaPercent: 50}}}}
  pods: *pods
  expect: {resctrl/BE: {schemata: "L3:0=1f\nMB:0=80"}}

- name: resctrl-cache-only-cpu-widens-to-the-minimum
  gates: [RdtResctrl]
  host: {resctrl: {cbm_mask: fffff, min_cbm_bits: 2, schemata: "L3:0=fffff"}}
  nodeslo: &narrow {resourceQOSStrategy: {beClass: {resctrlQOS: {enable: true, catRangeEndPercent: 5}}}}
  pods: *pods
  expect: {resctrl/BE: {schemata: "L3:0=3"}}

- name: resctrl-missing-is-reported
  gates: [RdtResctrl]
  nodeslo: *narrow
  pods: *pods
  warns: [resctrl]
