{{/* The newest patch of each release whose flags and API calls this chart follows. */}}
{{- define "davit.autoscaler.releases" -}}
"29": v1.29.5
"30": v1.30.7
"31": v1.31.5
"32": v1.32.7
"33": v1.33.6
"34": v1.34.6
"35": v1.35.3
"36": v1.36.2
"37": v1.37.0
{{- end }}

{{- define "davit.clusterMinor" -}}
{{- (semver .Capabilities.KubeVersion.Version).Minor -}}
{{- end }}

{{/* A cluster that is newer than the table gets the table's last release. */}}
{{- define "davit.autoscaler.defaultTag" -}}
{{- $releases := include "davit.autoscaler.releases" . | fromYaml -}}
{{- get $releases (include "davit.clusterMinor" .) | default (values $releases | sortAlpha | last) -}}
{{- end }}

{{/* The autoscaler's minor version. A tag without a version counts as the default release. */}}
{{- define "davit.autoscaler.minor" -}}
{{- $version := regexFind "^v?1\\.[0-9]+" .Values.autoscaler.image.tag | default (include "davit.autoscaler.defaultTag" .) -}}
{{- index (splitList "." $version) 1 -}}
{{- end }}

{{/* Taints that a new Node has until an agent on it is ready: the common ones, and the groups' own. */}}
{{- define "davit.startupTaints" -}}
{{- $keys := list
  "node.cloudprovider.kubernetes.io/uninitialized"
  "node.cilium.io/agent-not-ready"
  "cni.istio.io/not-ready"
  "efs.csi.aws.com/agent-not-ready"
  "s3.csi.aws.com/agent-not-ready"
  "s3.csi.scality.com/agent-not-ready" -}}
{{- range include "davit.groups" . | fromJsonArray -}}
  {{- with .startupTaints -}}
    {{- range kindIs "slice" . | ternary . (list .) }}{{ $keys = append $keys (include "davit.taintKey" .) }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- uniq $keys | toJson -}}
{{- end }}

{{/* The flags that davit relies on, wherever the autoscaler runs. */}}
{{- define "davit.autoscaler.designFlags" -}}
expander: priority,least-waste
enforce-node-group-min-size: true
{{/* By default, the autoscaler models an empty group on its last node for ten years. */ -}}
node-info-cache-expire-time: 5m
{{/* The first loop does not wait for every list, so none of them may be throttled at start-up. */ -}}
kube-client-burst: 100
{{- if ge (include "davit.autoscaler.minor" . | int) 30 }}
frequent-loops-enabled: true
{{- end }}
{{- if ge (include "davit.autoscaler.minor" . | int) 37 }}
{{/* The protocol cannot describe a template's CSI drivers. */ -}}
enable-csi-node-aware-scheduling: false
{{- end }}
{{- /* Otherwise a Ready Node that still waits for the controller manager or its CNI causes another order. */}}
{{- range $index, $key := include "davit.startupTaints" . | fromJsonArray }}
startup-taint_{{ printf "%02d" (add1 $index) }}: {{ quote $key }}
{{- end }}
{{- if not (regexMatch "(initial|max).node.group.backoff" (keys .Values.autoscaler.extraArgs | join " ")) }}
{{/* davit tries a sold-out type again after three minutes, and a longer backoff would hide that. */ -}}
initial-node-group-backoff-duration: 3m
max-node-group-backoff-duration: 3m
{{- end }}
{{/* Otherwise a scale-up in one group delays scale-down in all groups, and stops every replacement. */ -}}
scale-down-delay-type-local: true
{{/* A cooldown in the group would restart each node's unneeded time. That time alone protects a new node. */ -}}
scale-down-delay-after-add: 0s
{{/* These pods go with their node, so they are no reason to keep it. */ -}}
ignore-daemonsets-utilization: true
ignore-mirror-pods-utilization: true
{{/* The loop that a new pod triggers ignores it as too young, so the pod waits for the next one. So does each drain. */ -}}
scan-interval: 2s
{{- if include "davit.replaces" . }}
{{/* A Node whose pods did not fit a moment ago would otherwise not be tried for five minutes. */ -}}
unremovable-node-recheck-timeout: 30s
{{- end }}
{{- if .Values.autoscaler.balance }}
balance-similar-node-groups: true
balancing-label: node.kubernetes.io/instance-type
{{- end }}
{{- end }}

{{/* All of the autoscaler's flags, as a JSON map from name to a list of values. RBAC and probes follow from these. */}}
{{- define "davit.autoscaler.flags" -}}
{{- $own := include "davit.autoscaler.designFlags" . | fromYaml -}}
{{- $_ := set $own "cloud-provider" "externalgrpc" -}}
{{- $_ = set $own "cloud-config" "/etc/autoscaler/cloud-config.yaml" -}}
{{- $_ = set $own "namespace" (include "davit.namespace" .) -}}
{{- $_ = set $own "leader-elect-resource-name" .Values.autoscaler.leaseName -}}
{{- /* davit's gRPC expander is left out with balancing, which would undo its choice, or if the user has their own. */ -}}
{{- $givenNames := keys .Values.autoscaler.extraArgs | join " " -}}
{{- if and .Values.autoscaler.enabled (not (regexMatch "grpc.expander" $givenNames)) -}}
  {{- if not (or .Values.autoscaler.balance (regexMatch "balance.similar" $givenNames)) -}}
    {{- $_ = set $own "expander" "priority,grpc,least-waste" -}}
  {{- end -}}
  {{- if contains "grpc" (toString (.Values.autoscaler.extraArgs.expander | default $own.expander)) -}}
    {{- $_ = set $own "grpc-expander-url" (include "davit.expanderAddress" .) -}}
    {{- $_ = set $own "grpc-expander-cert" (include "davit.expanderCertificate" .) -}}
  {{- end -}}
{{- end -}}
{{- $flags := dict -}}
{{- range list $own .Values.autoscaler.extraArgs -}}
  {{- $given := dict -}}
  {{- range $name, $value := . -}}
    {{- $values := list -}}
    {{- range kindIs "slice" $value | ternary $value (list $value) -}}
      {{- $values = append $values (include "davit.text" .) -}}
    {{- end -}}
    {{- /* The autoscaler reads "_" in a flag's name as "-". The official chart repeats a flag as name_1. */ -}}
    {{- $name = regexReplaceAll "_[0-9]+$" $name "" | replace "_" "-" -}}
    {{- $values = concat (get $given $name | default list) $values | default list -}}
    {{- $_ := set $given $name $values -}}
    {{- if and (eq $name "startup-taint") $values -}}
      {{- $values = concat (get $flags $name | default list) $values | uniq -}}
    {{- end -}}
    {{- $_ = set $flags $name $values -}}
  {{- end -}}
{{- end -}}
{{- toJson $flags -}}
{{- end }}

{{/* Takes (list root name default). The last value wins, as it does in the autoscaler. */}}
{{- define "davit.autoscaler.flag" -}}
{{- $flags := include "davit.autoscaler.flags" (index . 0) | fromJson -}}
{{- get $flags (index . 1) | default (list (index . 2)) | last -}}
{{- end }}

{{/* Like davit.autoscaler.flag, for a boolean flag. Prints "true" or nothing. */}}
{{- define "davit.autoscaler.isOn" -}}
{{- if has (include "davit.autoscaler.flag" . | lower) (list "true" "t" "1") }}true{{ end -}}
{{- end }}

{{/* Where the autoscaler keeps its Lease and looks for its ConfigMaps. */}}
{{- define "davit.autoscaler.namespace" -}}
{{- include "davit.autoscaler.flag" (list . "namespace" "kube-system") -}}
{{- end }}

{{/* The name of the autoscaler's status ConfigMap, if it writes one. */}}
{{- define "davit.autoscaler.statusMap" -}}
{{- if include "davit.autoscaler.isOn" (list . "write-status-configmap" "true") -}}
{{- include "davit.autoscaler.flag" (list . "status-config-map-name" "cluster-autoscaler-status") -}}
{{- end -}}
{{- end }}

{{- define "davit.autoscaler.port" -}}
{{- include "davit.autoscaler.flag" (list . "address" ":8085") | splitList ":" | last | int -}}
{{- end }}

{{- define "davit.autoscaler.usesPriorities" -}}
{{- if has "priority" (include "davit.autoscaler.flag" (list . "expander" "") | splitList ",") }}true{{ end -}}
{{- end }}

{{- define "davit.expanderAddress" -}}
{{- if include "davit.usesSocket" . }}unix:///run/davit/expander.sock{{ else }}127.0.0.1:8088{{ end -}}
{{- end }}

{{/* davit generates this certificate when it starts, so that the chart renders the same every time. */}}
{{- define "davit.expanderCertificate" -}}
/etc/davit-expander/tls.crt
{{- end }}

{{- define "davit.servesExpander" -}}
{{- if eq (include "davit.autoscaler.flag" (list . "grpc-expander-cert" "")) (include "davit.expanderCertificate" .) }}true{{ end -}}
{{- end }}

{{/* The autoscaler's priority expander reads only the ConfigMap with this name. */}}
{{- define "davit.priorityConfigMap" -}}
cluster-autoscaler-priority-expander
{{- end }}

{{- define "davit.keepsPriorities" -}}
{{- if .Values.autoscaler.priorityConfigMap }}{{ include "davit.autoscaler.usesPriorities" . }}{{ end -}}
{{- end }}

{{/* The values that connect the official cluster-autoscaler chart to a davit that runs without the autoscaler. */}}
{{- define "davit.autoscaler.officialValues" -}}
cloudProvider: externalgrpc
autoDiscovery:
  clusterName: {{ include "davit.fullname" . | quote }}
image:
  tag: {{ .Values.autoscaler.image.tag | default (include "davit.autoscaler.defaultTag" .) | quote }}
extraArgs:
  cloud-config: /etc/autoscaler/cloud-config.yaml
  {{- include "davit.autoscaler.designFlags" . | nindent 2 }}
extraVolumes:
  - name: davit
    projected:
      sources:
        - configMap: {name: {{ printf "%s-autoscaler" (include "davit.fullname" .) | quote }}}
        - secret: {name: {{ include "davit.clientSecret" . | quote }}}
extraVolumeMounts:
  - {name: davit, mountPath: /etc/autoscaler, readOnly: true}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
containerSecurityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}
