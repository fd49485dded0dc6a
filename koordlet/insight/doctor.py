"""Combines the running agent's checks, or a preview's, with the API server's access reviews."""

from msgspec.structs import replace

from cgroups.errors import CgroupError
from koordlet.agent.oneshot import passes
from koordlet.agent.wiring import Config, open_cluster, open_host
from koordlet.api.errors import InputError
from koordlet.api.notices import Notice, Reason
from koordlet.enforce.journal import StateError
from koordlet.features import FEATURES
from koordlet.host.kernel import HostError
from koordlet.insight.asking import ask_agent
from koordlet.insight.documents import Check, Checkup, Finding
from koordlet.insight.examination import Case, Examination, Identity, examine
from koordlet.insight.findings import CRDS, MOUNTS, RBAC, checked
from koordlet.insight.host_checks import unusable
from koordlet.insight.questions import AboutHealth
from koordlet.kube.errors import ClusterError
from koordlet.model.feature import Loss

_HOST_ERRORS = (HostError, CgroupError, StateError, OSError)
_NO_CRD = Finding(
    "warning",
    "the CRD nodeslos.slo.koordinator.sh is not installed, so this node has no NodeSLO",
    "To use one, apply config/crd/nodeslo.yaml; no restart is needed.",
)


def check_up(config: Config) -> Checkup:
    found = ask_agent(config.state_dir, AboutHealth()) or _examine_alone(config)
    assert isinstance(found, Examination)
    checkup = _with_access(found.checkup, found.identity) if found.identity else found.checkup
    if checkup.source == "preview" and any(check.name == MOUNTS and check.state == "no" for check in checkup.checks):
        stopped = "the agent cannot start; see mounts"
        features = (replace(f, state="no", detail=stopped) if f.configured else f for f in checkup.features)
        checkup = replace(checkup, features=tuple(features))
    every = (finding for check in (*checkup.checks, *checkup.features) for finding in check.findings)
    # Without features the agent is not running yet, as just before its first tick.
    return replace(checkup, ok=bool(checkup.features) and all(finding.severity != "error" for finding in every))


def _examine_alone(config: Config) -> Examination:
    """Run the checks without an agent. The host and the cluster are opened apart, so both can report a failure."""
    host = cluster = state = None
    notices = [*config.notices, *config.gates.notices]
    try:
        host = open_host(config)
    except _HOST_ERRORS as error:
        notices.append(unusable(error))
    try:
        cluster = open_cluster(replace(config, dry_run=True))
        cluster.source.load()
        state = cluster.source.inputs().state
        notices += cluster.source.inputs().notices
    except (ClusterError, InputError, OSError) as error:
        known = cluster.source.inputs().notices if cluster else ()
        reported, failure = set(map(str, known)), Notice.of_error(Reason.CLUSTER_UNUSABLE, error)
        notices += known
        notices += (replace(failure, message=line) for line in failure.message.split("\n") if line not in reported)
    if host and cluster and state:
        try:
            with passes(config, host, cluster, dry_run=True) as inspect:
                inspection = inspect()
                return examine(Case(config, inspection.status.notices, host, state, inspection))
        except _HOST_ERRORS as error:
            notices.append(unusable(error))
    return examine(Case(config, tuple(notices), host, state))


def _with_access(checkup: Checkup, identity: Identity) -> Checkup:
    from koordlet.insight.access import NODESLOS, review_access  # not needed with --manifests

    checks, features = {check.name: check for check in checkup.checks}, {each.name: each for each in checkup.features}
    try:
        access = review_access(identity, {name for name, feature in features.items() if feature.configured})
    except (ClusterError, InputError) as error:
        for name in (RBAC, CRDS):
            checks[name] = replace(checks[name], detail=f"the API server was not asked: {error.message}")
        return replace(checkup, checks=tuple(checks.values()))

    # The agent's own 403s say less, so they are shown only if the roles are right and something else refuses.
    lacking = [finding for _, finding in access.missing]
    checks[RBAC] = checked(RBAC, f"as {access.user}", lacking or checks[RBAC].findings)
    checks[CRDS] = checked(CRDS, ", ".join(access.crds) or "none", () if NODESLOS in access.crds else [_NO_CRD])
    for right, finding in access.missing:
        for name in right.features if right.vital else ():
            if (feature := features.get(name)) and feature.configured:
                features[name] = _without(feature, right.resource, finding)
    return replace(checkup, checks=tuple(checks.values()), features=tuple(features.values()))


def _without(feature: Check, resource: str, finding: Finding) -> Check:
    loss = next(each.api_resources.get(resource) for each in FEATURES if each.name == feature.name)
    state = "partly" if loss is Loss.PART and feature.state != "no" else "no"
    return replace(feature, state=state, findings=(*feature.findings, finding))
