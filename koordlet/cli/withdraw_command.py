"""`koordlet withdraw-capacity`, which the chart runs after `helm uninstall`."""

from koordlet.cli.common import CommandError, Kubeconfig, open_client


def withdraw_capacity(kubeconfig: Kubeconfig = "") -> None:
    """Remove the batch and mid capacity that agents published from every Node. A live agent publishes it again."""
    from koordlet.cluster.withdrawal import withdraw_everywhere

    failures = []
    for node, error in withdraw_everywhere(open_client(kubeconfig)):
        if error:
            failures.append(f"{node} still offers capacity: {error}")
        else:
            print(f"withdrew the capacity of {node}")
    if failures:
        raise CommandError("\n".join([*failures, "run deploy/uninstall.sh --force"]))
