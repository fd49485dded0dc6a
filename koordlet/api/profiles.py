"""Koordinator's ClusterColocationProfile, and the one that the chart ships."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from koordlet.api import names
from koordlet.api.objects import Metadata, Wire
from koordlet.api.selectors import LabelSelector, Requirement

SKIP_TRANSLATION = "config.koordinator.sh/skip-update-resources"  # an annotation of a profile


class ProfileSpec(Wire, frozen=True):
    """Changes the pods that it selects when they are created. Profiles apply in the order of their names."""

    namespace_selector: LabelSelector = LabelSelector()
    selector: LabelSelector = LabelSelector()
    probability: int | str = 100
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    label_keys_mapping: Mapping[str, str] = {}
    annotation_keys_mapping: Mapping[str, str] = {}
    label_suffixes: Mapping[str, str] = {}
    scheduler_name: str = ""
    qos_class: Literal["LSE", "LSR", "LS", "BE", "SYSTEM"] | None = None
    priority_class_name: str = ""
    koordinator_priority: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] | None = None
    patch: Any = None

    @property
    def percent(self) -> int | None:
        """Return the probability, or None if it is not one."""
        match = re.fullmatch("([0-9]{1,3})%?", str(self.probability))
        return int(match[1]) if match and int(match[1]) <= 100 else None


class Profile(Wire, frozen=True):
    metadata: Metadata
    spec: ProfileSpec = ProfileSpec()


SHIPPED = Profile(
    Metadata("koordlet-batch"),
    ProfileSpec(
        namespace_selector=LabelSelector({names.BATCH: "all"}),
        selector=LabelSelector(match_expressions=(Requirement(names.BATCH, "NotIn", ("never",)),)),
        qos_class="BE",
        priority_class_name="koord-batch",
    ),
)
