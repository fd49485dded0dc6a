#!/usr/bin/env bash
# Writes kustomize's manifests from the chart, and the chart's CRDs from config/crd.
set -euo pipefail
cd "$(dirname "$0")"

render() { # FOLDER HELM_ARG...
  local manifests
  # No token is committed, and Prometheus's operator drops a ServiceMonitor whose Secret is missing.
  manifests=$(helm template koordlet chart --namespace koordinator-system --kube-version 1.34.0 --no-hooks \
    --set metrics.tokenSecret=koordlet-metrics-token "${@:2}")
  {
    echo "# Written by \`make manifests\` from deploy/chart."
    grep -v -e '^# Source: ' -e '^$' -e '^ *authorization: ' <<<"$manifests"
  } >"$1/manifests.yaml"
}

cp ../config/crd/{nodeslo,clustercolocationprofile,nodeagent}.yaml chart/crds/
render agent --set controller.enabled=false
render controller --show-only 'templates/controller*.yaml'
render profile --show-only templates/profile.yaml
render components/service-monitor --show-only templates/service-monitor.yaml --set metrics.serviceMonitor.enabled=true
render components/colocation --show-only templates/defaults.yaml --set colocation.enabled=true
