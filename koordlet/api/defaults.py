"""The defaults that differ by QoS class. They hold in a block that is enabled; all others are on the types."""

from koordlet.api.documents import Document

_SERVICE: Document = {
    "cpuQOS": {"groupIdentity": 2, "coreExpeller": True},
    "memoryQOS": {"wmarkRatio": 95, "wmarkScalePermill": 20, "wmarkMinAdj": -25},
    "resctrlQOS": {},
}
_BATCH: Document = {
    "cpuQOS": {"groupIdentity": -1},
    "memoryQOS": {"wmarkRatio": 95, "wmarkScalePermill": 20, "wmarkMinAdj": 50},
    "resctrlQOS": {"catRangeEndPercent": 30},
}

CLASS_DEFAULTS: Document = {"lsrClass": _SERVICE, "lsClass": _SERVICE, "beClass": _BATCH}
