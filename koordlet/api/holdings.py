"""Whether a pod still holds its batch and mid resources."""

from koordlet.api.objects import Container, Pod


def is_leaving(pod: Pod) -> bool:
    return pod.metadata.deletion_timestamp is not None or not pod.active or _has_finished(pod)


def _has_finished(pod: Pod) -> bool:
    """Return whether the containers have ended, which the kubelet reports at once.

    The scheduler goes by the phase, which changes only once the sandbox has stopped, so the offer can fall first.
    """
    observed = {each.name: each for each in (*pod.status.init_container_statuses, *pod.status.container_statuses)}
    policy = pod.spec.restart_policy

    def final_exit_code(container: Container) -> int | None:
        status = observed.get(container.name)
        if container.restart_policy or not (status and (ended := status.state.terminated)):
            return None
        return ended.exit_code if policy == "Never" or (policy == "OnFailure" and not ended.exit_code) else None

    if any(map(final_exit_code, pod.spec.init_containers)):
        return True
    return all(final_exit_code(container) is not None for container in pod.spec.containers)
