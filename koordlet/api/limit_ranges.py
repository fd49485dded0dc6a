"""A namespace's LimitRanges."""

from collections.abc import Iterable

from msgspec import field

from koordlet.api.objects import Amounts, Metadata, Resources, Wire


class LimitRangeItem(Wire, frozen=True):
    type: str
    default: Amounts = field(default_factory=Amounts)
    default_request: Amounts = field(default_factory=Amounts)
    min: Amounts = field(default_factory=Amounts)
    max: Amounts = field(default_factory=Amounts)
    max_limit_request_ratio: Amounts = field(default_factory=Amounts)

    @property
    def stored_defaults(self) -> Resources:
        """Return the defaults as the API server completes them when it stores a LimitRange."""
        limits = Amounts(self.max | self.default)
        return Resources(Amounts(self.min | limits | self.default_request), limits)


class LimitRangeSpec(Wire, frozen=True):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(Wire, frozen=True):
    metadata: Metadata
    spec: LimitRangeSpec = LimitRangeSpec()


def with_defaults(own: Resources, items: Iterable[LimitRangeItem]) -> Resources:
    for default in (item.stored_defaults for item in items):
        own = Resources(Amounts(default.requests | own.requests), Amounts(default.limits | own.limits))
    return own
