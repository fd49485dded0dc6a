{{- /* Takes a `colocation` of the values, and gives it in the words of colocation-config. */ -}}
{{- define "koordlet.colocation" -}}
{{- $config := omit . "enabled" -}}
{{- if hasKey . "enabled" }}{{ $_ := set $config "enable" .enabled }}{{ end -}}
{{- toJson $config -}}
{{- end }}

{{- /* Takes a node pool, and gives the head of its entries. */ -}}
{{- define "koordlet.pool" -}}
{{- $whole := or (hasKey .nodeSelector "matchLabels") (hasKey .nodeSelector "matchExpressions") -}}
{{- dict "name" .name "nodeSelector" ($whole | ternary .nodeSelector (dict "matchLabels" .nodeSelector)) | toJson -}}
{{- end }}

{{- /* Takes a `settings` of the values, and gives its parts by the keys of slo-controller-config. */ -}}
{{- define "koordlet.strategies" -}}
{{- toJson (dict
  "resource-threshold-config" .resourceUsedThresholdWithBE
  "resource-qos-config" .resourceQOSStrategy
  "cpu-burst-config" .cpuBurstStrategy
  "system-config" .systemStrategy
  "koordlet-config" (.extensions | default dict).koordlet) -}}
{{- end }}

{{- /*
The agent's defaults.yaml. The agent takes the first entry that matches under each key, so every pool has an entry
wherever one has: a node then belongs to its first pool in everything. Any value may be missing after --reuse-values.
*/ -}}
{{- define "koordlet.defaults" -}}
{{- $settings := .Values.settings | default dict -}}
{{- $pools := .Values.nodePools | default list -}}
{{- $file := dict -}}

{{- $config := include "koordlet.colocation" (.Values.colocation | default dict) | fromJson -}}
{{- $entries := list -}}
{{- $lends := $config.enable -}}
{{- range $pools -}}
  {{- $own := include "koordlet.colocation" (.colocation | default dict) | fromJson -}}
  {{- $lends = or $lends $own.enable -}}
  {{- $entries = append $entries (merge $own (include "koordlet.pool" . | fromJson)) -}}
{{- end -}}
{{- if $entries }}{{ $_ := set $config "nodeConfigs" $entries }}{{ end -}}
{{- /* Batch work gives way on the CPU at once, so all that is idle can be lent. */ -}}
{{- if and $lends (not (hasKey $config "cpuReclaimThresholdPercent")) -}}
  {{- $_ := set $config "cpuReclaimThresholdPercent" 100 -}}
{{- end -}}
{{- $_ := set $file "colocation-config" $config -}}

{{- range $key, $strategy := include "koordlet.strategies" $settings | fromJson -}}
  {{- $config := dict -}}
  {{- if $strategy }}{{ $_ := set $config "clusterStrategy" $strategy }}{{ end -}}
  {{- $entries := list -}}
  {{- $used := false -}}
  {{- range $pools -}}
    {{- $own := get (include "koordlet.strategies" (.settings | default dict) | fromJson) $key | default dict -}}
    {{- if $own }}{{ $used = true }}{{ end -}}
    {{- $entries = append $entries (merge $own (include "koordlet.pool" . | fromJson)) -}}
  {{- end -}}
  {{- if $used }}{{ $_ := set $config "nodeStrategies" $entries }}{{ end -}}
  {{- if $config }}{{ $_ := set $file $key $config }}{{ end -}}
{{- end -}}

{{- /* Here an entry replaces the cluster's list, so a pool without one repeats it. */ -}}
{{- $applications := $settings.hostApplications | default list -}}
{{- $config = dict -}}
{{- if $applications }}{{ $_ := set $config "applications" $applications }}{{ end -}}
{{- $entries = list -}}
{{- $used := false -}}
{{- range $pools -}}
  {{- $own := .settings | default dict -}}
  {{- if hasKey $own "hostApplications" }}{{ $used = true }}{{ end -}}
  {{- $entry := include "koordlet.pool" . | fromJson -}}
  {{- $entries = append $entries (set $entry "applications" (dig "hostApplications" $applications $own)) -}}
{{- end -}}
{{- if $used }}{{ $_ := set $config "nodeConfigs" $entries }}{{ end -}}
{{- if $config }}{{ $_ := set $file "host-application-config" $config }}{{ end -}}

{{- toYaml $file -}}
{{- end }}
