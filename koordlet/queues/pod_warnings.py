"""Warnings about a pod that is yet to be created."""

from collections.abc import Iterator

from koordlet.api.accounting import every_container, pod_requests
from koordlet.api.names import BATCH_CPU, PROBABLY_CORES
from koordlet.api.quantity import show_amount
from koordlet.queues.defaulting import Defaults
from koordlet.queues.objects.templates import PlannedPod


def pod_warnings(created: PlannedPod, defaults: Defaults) -> Iterator[str]:
    """Yield a warning for each thing that the pod's author probably did not mean."""
    yield from uncounted(created, defaults)
    if 0 < (millicores := pod_requests(created).get(BATCH_CPU, 0)) <= PROBABLY_CORES:
        yield f"batch-cpu counts millicores, and this pod asks for {millicores}; one core is 1000"
    for refusal in _refusals(created, defaults):
        yield f"the API server would refuse the pod: {refusal}"


def uncounted(created: PlannedPod, defaults: Defaults) -> Iterator[str]:
    """Yield what is missing from the pod's requests."""
    runtime = created.spec.runtime_class_name
    if runtime and runtime not in defaults.runtime_classes and not created.spec.overhead:
        yield f"RuntimeClass {runtime} was not found, so its overhead is not counted"


def _refusals(created: PlannedPod, defaults: Defaults) -> Iterator[str]:
    """Yield the reasons why the API server would reject a container of this pod."""
    items = defaults.container_limits.get(created.metadata.namespace, ())
    for container in every_container(created):
        requests, limits = container.resources.requests, container.resources.limits
        bounds = [("request", requests, "above its limit", limits)]
        bounds += [("limit", limits, "above the LimitRange's maximum", item.max) for item in items]
        bounds += [("request", requests, "below the LimitRange's minimum", item.min) for item in items]
        for what, amounts, breach, bound in bounds:
            for name in sorted(amounts.keys() & bound.keys()):
                if amounts[name] > bound[name] if breach.startswith("above") else amounts[name] < bound[name]:
                    found, allowed = show_amount(name, amounts[name]), show_amount(name, bound[name])
                    yield f"container {container.name}: the {name} {what} {found} is {breach} {allowed}"
