#!/usr/bin/env bash
# Writes the PrometheusRule from rules.yaml, as kustomize cannot put a file into an object's spec.
set -euo pipefail
cd "$(dirname "$0")"

cat >prometheus-rule.yaml <<END
# Written by generate.sh from rules.yaml.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: koordlet
spec:
$(sed -e '/^ *#/d' -e '/^$/d' -e 's/^/  /' rules.yaml)
END
