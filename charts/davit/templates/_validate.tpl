{{/* Stops the render, naming every contradiction that the schema cannot express. */}}
{{- define "davit.validate" -}}
{{- include "davit.refuse" (include "davit.config.errors" .) -}}
{{- include "davit.refuse" (list
  (include "davit.errors.config" .)
  (include "davit.errors.pod" .)
  (include (ternary "davit.errors.shared" "davit.errors.alone" .Values.autoscaler.enabled) .)
  | join "\n") -}}
{{- end }}

{{- define "davit.refuse" -}}
{{- with splitList "\n" . | compact }}{{ fail (printf "the chart cannot be installed with these values:\n- %s" (join "\n- " .)) }}{{ end -}}
{{- end }}

{{/* Each of the following prints one line for each error. */}}

{{- define "davit.errors.config" -}}
{{- $secrets := prepend (.Values.credentials.extraSecrets | default list) .Values.credentials.existingSecret | compact }}
{{- if not (or $secrets .Values.extraEnv .Values.envFrom .Values.extraVolumes) }}
davit has no credentials for the cloud: set credentials.existingSecret to a Secret that holds them
{{- end }}
{{- $seen := dict }}
{{- range include "davit.groups" . | fromJsonArray }}
{{- /* Helm reads names such as no or 010 as other types, and so cannot compare them. */}}
{{- if kindIs "string" .name }}
{{- if hasKey $seen .name }}
config.nodeGroups has the name {{ quote .name }} twice: rename a group
{{- end }}
{{- $_ := set $seen .name true }}
{{- end }}
{{- end }}
{{- end }}

{{- define "davit.errors.pod" -}}
{{- range $key, $_ := include "davit.selectorLabels" . | fromYaml }}
{{- range list "podLabels" "commonLabels" }}
{{- if hasKey (get $.Values . | default dict) $key }}
{{ . }} sets {{ $key }}, by which the chart selects its pods: remove it
{{- end }}
{{- end }}
{{- end }}
{{- range $name, $image := dict "image" .Values.image "autoscaler.image" .Values.autoscaler.image "headroom.image" (.Values.headroom).image }}
{{- if regexMatch ":[^/]*$" (($image).repository | default "") }}
{{ $name }}.repository ends with a tag: move that to {{ $name }}.tag
{{- end }}
{{- end }}
{{- if and .Values.updateStrategy (ne .Values.updateStrategy.type "Recreate") (not (include "davit.mayOverlap" .)) }}
updateStrategy would run two pods at once, which is safe only with autoscaler.enabled and leader election: use Recreate
{{- end }}
{{- if and (eq .Values.dnsPolicy "None") (not (.Values.dnsConfig).nameservers) }}
dnsPolicy None needs dnsConfig.nameservers: set them, or choose another dnsPolicy
{{- end }}
{{- range .Values.extraContainers }}
{{- if has .name (list "davit" "cluster-autoscaler" "certificates") }}
extraContainers has a container named {{ .name }}, and so does the chart: rename it
{{- end }}
{{- end }}
{{- range .Values.extraEnv }}
{{- if has .name (list "POD_NAME" "POD_NAMESPACE" "POD_UID") }}
extraEnv sets {{ .name }}, which the chart sets: remove it
{{- end }}
{{- end }}
{{- $volumes := list "davit-config" "davit-tls" "davit-autoscaler" "davit-socket" "davit-expander" }}
{{- range .Values.extraVolumes }}
{{- if has .name $volumes }}
extraVolumes repeats the volume name {{ quote .name }}, which the pod already has: rename the volume
{{- end }}
{{- $volumes = append $volumes .name }}
{{- end }}
{{- range concat (.Values.extraVolumeMounts | default list) (.Values.autoscaler.extraVolumeMounts | default list) }}
{{- if not (has .name $volumes) }}
extraVolumeMounts names the volume {{ quote .name }}, which the pod does not have: add it to extraVolumes
{{- end }}
{{- if has (clean .mountPath) (list "/etc/davit" "/etc/davit-tls" "/etc/davit-expander" "/etc/autoscaler" "/run/davit") }}
extraVolumeMounts would hide the chart's files in {{ clean .mountPath }}: mount elsewhere, or use credentials.extraSecrets
{{- end }}
{{- end }}
{{- if not (or .Values.serviceAccount.create .Values.serviceAccount.name) }}
serviceAccount.create is false: set serviceAccount.name to an existing ServiceAccount
{{- end }}
{{- if and .Values.rbac.extraRules (not .Values.rbac.create) }}
rbac.extraRules needs rbac.create: set that to true, or add the rules to your own ClusterRole
{{- end }}
{{- if and .Values.monitoring.prometheusRule.enabled (not .Values.monitoring.serviceMonitor.enabled) }}
monitoring.prometheusRule needs monitoring.serviceMonitor, because the alerts select its job: enable both
{{- end }}
{{- $rule := .Values.monitoring.prometheusRule }}
{{- range $value, $names := dict "disabledAlerts" $rule.disabledAlerts "labelsByAlert" (keys ($rule.labelsByAlert | default dict)) }}
{{- range $names }}
{{- if not (contains (printf "- alert: %s\n" .) ($.Files.Get "files/alerts.yaml")) }}
monitoring.prometheusRule.{{ $value }} names {{ quote . }}, which is not an alert: use a name from the chart's files/alerts.yaml
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "davit.errors.alone" -}}
{{- if gt (int .Values.replicas) 1 }}
replicas must be 1 when autoscaler.enabled is false, because two replicas behind one Service would each see only some of the autoscaler's calls
{{- end }}
{{- if and .Values.tls.certManager .Values.tls.existingSecret }}
tls.certManager and tls.existingSecret are two sources of certificates: choose one
{{- end }}
{{- if ne (empty .Values.tls.existingSecret) (empty .Values.tls.existingClientSecret) }}
tls.existingSecret and tls.existingClientSecret go together: set both
{{- end }}
{{- range list "extraArgs" "extraEnv" "envFrom" "extraVolumeMounts" }}
{{- if get $.Values.autoscaler . }}
autoscaler.{{ . }} has no effect when autoscaler.enabled is false: move it to the values of the official cluster-autoscaler chart
{{- end }}
{{- end }}
{{- end }}

{{- define "davit.errors.shared" -}}
{{- $flags := include "davit.autoscaler.flags" . | fromJson }}
{{- $minor := include "davit.autoscaler.minor" . | int }}
{{- if or .Values.tls.certManager .Values.tls.existingSecret .Values.tls.existingClientSecret }}
tls has no effect while the autoscaler shares davit's pod: remove it, or set autoscaler.enabled to false
{{- end }}
{{- if lt $minor 29 }}
autoscaler.image.tag is older than 1.29, the oldest cluster-autoscaler that davit supports: use a newer tag, or leave it empty
{{- end }}
{{- if and (ge $minor 35) (lt (include "davit.clusterMinor" . | int) 34) }}
autoscaler.image.tag is 1.35 or later, which never starts on Kubernetes before 1.34: leave it empty to get the release for your cluster
{{- end }}
{{- if and (lt $minor 30) (get $flags "frequent-loops-enabled") }}
autoscaler.extraArgs sets frequent-loops-enabled, which an autoscaler before 1.30 does not know and exits on: remove it
{{- end }}
{{- if and (gt (int .Values.replicas) 1) (not (include "davit.autoscaler.isOn" (list . "leader-elect" "true"))) }}
replicas is above 1, which needs leader election, but autoscaler.extraArgs turns leader-elect off: remove that flag, or set replicas to 1
{{- end }}
{{- range $name, $value := dict "cloud-provider" "externalgrpc" "cloud-config" "/etc/autoscaler/cloud-config.yaml" }}
{{- if ne (include "davit.autoscaler.flag" (list $ $name "")) $value }}
autoscaler.extraArgs changes {{ $name }}, which connects the autoscaler to davit: remove it
{{- end }}
{{- end }}
{{- range list "nodes" "node-group-auto-discovery" }}
{{- if get $flags . }}
autoscaler.extraArgs sets {{ . }}, which has no effect with davit: put the groups in config.nodeGroups
{{- end }}
{{- end }}
{{- if not (regexMatch "^(0\\.0\\.0\\.0|\\[::\\])?:[1-9][0-9]*$" (include "davit.autoscaler.flag" (list . "address" ":8085"))) }}
autoscaler.extraArgs sets an address that the kubelet cannot probe: write it as ":<port>"
{{- else if has (include "davit.autoscaler.port" .) (list "8086" "8087" "8088") }}
autoscaler.extraArgs sets an address on one of davit's ports, 8086 to 8088: choose another
{{- end }}
{{- if and (get $flags "balancing-label") (get $flags "balancing-ignore-label") }}
autoscaler.extraArgs sets balancing-ignore-label, which the autoscaler refuses together with autoscaler.balance or balancing-label: remove one of them
{{- end }}
{{- if .Values.autoscaler.balance }}
{{- if not (include "davit.autoscaler.isOn" (list . "balance-similar-node-groups" "false")) }}
autoscaler.balance is on, but autoscaler.extraArgs turns balance-similar-node-groups off: remove one
{{- end }}
{{- if not (has "node.kubernetes.io/instance-type" (get $flags "balancing-label")) }}
autoscaler.balance would mix machine types: add node.kubernetes.io/instance-type to balancing-label in autoscaler.extraArgs
{{- end }}
{{- end }}
{{- if and .Values.rbac.create (not .Values.rbac.extraRules) }}
{{- range list "enable-provisioning-requests" "capacity-buffer-controller-enabled" "capacity-buffer-pod-injection-enabled" "capacity-quotas-enabled" }}
{{- if include "davit.autoscaler.isOn" (list $ . "false") }}
autoscaler.extraArgs turns on {{ . }}, which needs RBAC permissions that the chart does not grant: add them to rbac.extraRules
{{- end }}
{{- end }}
{{- end }}
{{- end }}
