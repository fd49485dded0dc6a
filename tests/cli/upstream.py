"""The flags, with their defaults, and the gates of Koordinator's Go agent."""

from pathlib import Path

LINES = Path(__file__).with_name("upstream-flags.txt").read_text().splitlines()
DEFAULTS = [word for line in LINES if not line.startswith("#") for word in line.split()]
GATES = """
    BECPUSuppress CPUBurst RdtResctrl NodeTopologyReport GroupIdentity CPUSetAllocator BatchResource
    AuditEvents AuditEventsHTTPHandler BECPUManager BECPUEvict BEMemoryEvict CPUEvict MemoryEvict CPUAllocatableEvict
    MemoryAllocatableEvict CgroupReconcile BlkIOReconcile SystemConfig CPUNormalization CoreSched Resctrl OOMScoreAdj
    TCNetworkQoS TerwayQoS Accelerators RDMADevices GPUEnvInject RDMADeviceInject HamiCoreVGPUMonitor PodResourcesProxy
    CPICollector Libpfm4 PSICollector ColdPageCollector ResctrlCollector HugePageReport PerCPUMetric
    NodeMetricPromMetrics
"""
