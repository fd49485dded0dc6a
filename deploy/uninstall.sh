#!/usr/bin/env bash
# Usage: uninstall.sh [--force] [--namespace NAME] [--timeout SECONDS]
#
# Takes koordlet out of kubectl's current cluster: restores every node's files, withdraws the batch and mid
# capacity that it published, and deletes its objects. It can be run again after a failure.
#
#   --force      go on although batch or mid pods hold resources, or some nodes cannot be restored
#   --namespace  where the DaemonSet is (koordinator-system)
#   --timeout    how long to wait for the nodes (300)
set -euo pipefail

namespace=koordinator-system timeout=300 force=false
selector=app.kubernetes.io/name=koordlet
ours='app.kubernetes.io/name in (koordlet,koordlet-controller)'
published=koordlet.koordinator.sh/publishes-capacity

say() { echo "uninstall: $*"; }
die() { say "$*" >&2; exit 1; }
usage() { sed -n '2,/^set /s/^# \{0,1\}//p' "$0"; }
indent() { sed 's/^/  /'; }
k() { kubectl --namespace "$namespace" "$@"; }

while (($#)); do
  case $1:${2:-} in
    --force:*) force=true ;;
    --namespace:?* | -n:?*) namespace=$2 && shift ;;
    --timeout:?*) timeout=$2 && shift ;;
    --help:* | -h:*) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
  shift
done
[[ $timeout =~ ^[1-9][0-9]*$ ]] || { say "--timeout takes a number of seconds, not $timeout" >&2 && exit 2; }

batch_pods() {
  kubectl get pods --all-namespaces --field-selector 'status.phase!=Succeeded,status.phase!=Failed' -o jsonpath='
{range .items[*]}{.metadata.namespace}/{.metadata.name} {.spec.nodeName} {.spec..resources.requests}{"\n"}{end}' |
    awk '/"kubernetes.io\/(batch|mid)-/ { print $1, ($2 ~ /^[{]/ ? "(not scheduled)" : "on " $2) }'
}

publishing_nodes() {
  kubectl get nodes -o jsonpath="{range .items[?(@.metadata.annotations.${published//./\\.})]}{.metadata.name}{\"\\n\"}{end}"
}

# The agents become pods that run `koordlet restore` and then sleep. They keep the image, flags, mounts and
# tolerations, and on each node the DaemonSet controller lets the agent exit first.
start_restoring() {
  local pod=/spec/template/spec args mounts index=0 writable=
  local main=$pod/containers/0 init=$pod/initContainers/0
  [[ $(k get daemonset koordlet -o jsonpath='{.spec.template.spec.initContainers[0].name}') != restore ]] || return 0
  # A dry run may have followed a real one, so its flag and its read-only mounts must go.
  args=$(k get daemonset koordlet -o go-template='
{{- range (index .spec.template.spec.containers 0).args }}{{ printf "%q,\n" . }}{{ end }}' | sed '/^"--*dry-run/d')
  mounts=$(k get daemonset koordlet -o jsonpath='{.spec.template.spec.containers[0].volumeMounts[*].name}')
  for _ in $mounts; do
    writable+="{op: add, path: $init/volumeMounts/$((index++))/readOnly, value: false},"
  done
  k patch daemonset koordlet --type json --patch "[
    {op: add, path: /spec/updateStrategy, value: {rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}}},
    {op: add, path: $main/startupProbe, value: null},
    {op: add, path: $main/livenessProbe, value: null},
    {op: add, path: $main/readinessProbe, value: null},
    {op: add, path: $pod/initContainers, value: []},
    {op: copy, from: $main, path: $init},
    $writable
    {op: add, path: $init/name, value: restore},
    {op: add, path: $init/ports, value: []},
    {op: add, path: $init/command, value: [/koordlet, restore]},
    {op: add, path: $init/args, value: [$args]},
    {op: add, path: $main/command, value: [sleep, infinity]},
    {op: add, path: $main/args, value: []},
    {op: add, path: $pod/terminationGracePeriodSeconds, value: 1}
  ]" >/dev/null
}

restored_nodes() {
  k get pods --selector $selector -o jsonpath='
{range .items[*]}{.spec.nodeName} {.status.initContainerStatuses[?(@.name=="restore")].state.terminated.exitCode}{"\n"}{end}' |
    awk '$2 == "0" { print $1 }'
}

# By the pod's affinity, which names its node even before it is scheduled.
agent_nodes() {
  k get pods --selector $selector -o jsonpath='{range .items[*]}{.spec.affinity..matchFields[0].values[0]}{"\n"}{end}'
}

# Sets $missing to those of the nodes that are not restored in time.
await_restoring() { # NODES
  local end=$((SECONDS + timeout)) restored
  while :; do
    restored=$(restored_nodes)
    missing=$(comm -23 <(sort -u <<<"$1") <(sort -u <<<"$restored") | sed '/^$/d')
    [[ $missing ]] && ((SECONDS < end)) || return 0
    sleep 2
  done
}

# Only where an agent published: koord-manager's figures are not ours to remove.
withdraw_capacity() {
  local nodes node mark none='{"kubernetes.io/batch-cpu": null, "kubernetes.io/batch-memory": null,
    "kubernetes.io/mid-cpu": null, "kubernetes.io/mid-memory": null}'
  nodes=$(publishing_nodes)
  for node in $nodes; do
    mark=null
    # The mark tells the next run that this node is still owed a restore.
    $force || ! grep -qxF "$node" <<<"$missing" || mark='"true"'
    kubectl patch node "$node" --subresource status --type merge --patch "{
      \"metadata\": {\"annotations\": {\"$published\": $mark, \"node.koordinator.sh/originExtendedAllocatable\": null}},
      \"status\": {\"capacity\": $none, \"allocatable\": $none}}" >/dev/null
    say "withdrew the batch capacity of $node"
  done
}

# Prints a comma and the kind, if its CRD is there.
if_served() { # CRD
  [[ -z $(kubectl get crd "$1" --ignore-not-found -o name) ]] || echo ",$1"
}

delete_objects() {
  local monitors profiles agents kind
  # The chart's hook would only withdraw the capacity again.
  [[ -z $release ]] || helm uninstall "$release" --namespace "$namespace" --no-hooks
  monitors=$(if_served servicemonitors.monitoring.coreos.com)
  profiles=$(if_served clustercolocationprofiles.config.koordinator.sh)
  agents=$(if_served nodeagents.koordlet.koordinator.sh)
  kubectl delete --selector "$ours" --ignore-not-found "mutatingwebhookconfiguration,validatingwebhookconfiguration$profiles"
  k delete --selector "$ours" --ignore-not-found "daemonset,deployment,job,secret,service,serviceaccount,role,rolebinding$monitors"
  k delete configmap --selector $selector --field-selector metadata.name=koordlet-defaults
  k delete lease koordlet-controller --ignore-not-found
  kubectl delete --selector $selector --ignore-not-found --namespace koordinator-system role,rolebinding
  kubectl delete --selector "$ours" --ignore-not-found clusterrole,clusterrolebinding,priorityclass
  # As collections, since kubectl takes Kubernetes 1.30's empty list of these for an object without a name.
  for kind in validatingadmissionpolicybindings validatingadmissionpolicies; do
    kubectl delete --raw "/apis/admissionregistration.k8s.io/v1/$kind?labelSelector=${ours// /+}" >/dev/null
  done
  [[ -z $agents ]] || kubectl delete --raw /apis/koordlet.koordinator.sh/v1alpha1/nodeagents >/dev/null
}

found=$(kubectl get daemonsets --all-namespaces --selector $selector -o jsonpath='{.items[*].metadata.namespace}')
[[ -z $found || $found == "$namespace" ]] || die "koordlet runs in $found, not in $namespace; pass --namespace"
release=$(k get daemonsets --selector $selector -o jsonpath='{.items[*].metadata.annotations.meta\.helm\.sh/release-name}')
[[ -z $release ]] || command -v helm >/dev/null || die "helm installed koordlet, and is not on PATH"

holders=$(batch_pods)
if [[ $holders ]]; then
  say "these pods hold batch or mid resources; they will lose their limits, and a restarting kubelet rejects them:"
  indent <<<"$holders"
  $force || die "nothing was changed. Delete them, or pass --force"
fi

# A node that published but has no agent any more is owed a restore too.
nodes=$(agent_nodes && publishing_nodes)
if [[ $found ]]; then
  say "restoring the nodes"
  start_restoring
else
  say "there is no DaemonSet to restore the nodes with"
  timeout=0
fi
await_restoring "$nodes"
withdraw_capacity

if [[ $missing ]]; then
  say "these nodes are NOT restored, and keep koordlet's values until they reboot:"
  indent <<<"$missing"
  $force || die "see kubectl -n $namespace logs POD -c restore. Then run this again, or pass --force"
fi
delete_objects
say "left in place: the CRDs, your NodeSLOs and profiles, the ConfigMap slo-controller-config and the namespace"
[[ -z $missing ]] || die "koordlet is removed, but the nodes above are not restored"
say "koordlet is removed"
