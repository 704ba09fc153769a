{{- /* The values are validated here, because Helm renders this template before the others that read the config. */}}
{{- include "davit.validate" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "davit.metadata" (dict "root" . "name" (include "davit.serviceAccountName" .) "annotations" .Values.serviceAccount.annotations) }}
{{- end }}

{{- if .Values.rbac.create }}

{{- if .Values.autoscaler.enabled }}
{{- include "davit.grant" (dict "root" . "name" "autoscaler" "rules" (include "davit.rules.autoscalerCluster" .)) }}
{{- $namespace := include "davit.autoscaler.namespace" . }}
{{- include "davit.grant" (dict "root" . "name" "autoscaler" "namespace" $namespace "rules" (include "davit.rules.autoscalerNamespace" .)) }}
{{- end }}

{{- /*
davit gets only the permissions of the features that its config turns on. The tests in
src/kubernetes/tests/chart.rs compare these rules with the calls that davit makes.
*/}}
{{- $features := (include "davit.config" . | fromJson).kubernetes | default dict }}
{{- $replaces := include "davit.replaces" . }}
{{- $countsPods := include "davit.isNotOff" $features.countPods }}
{{- $readsPods := or $replaces $countsPods (include "davit.hasChoice" .) }}
{{- $restartsDeployments := false }}
{{- $makesTokens := false }}
{{- $protectsVolumes := false }}
{{- $mayManageFirewall := false }}
{{- $labelsNodes := include "davit.isOn" $features.labelDrift }}
{{- range include "davit.groups" . | fromJsonArray }}
  {{- if include "davit.isOn" (.join).perMachineToken }}{{ $makesTokens = true }}{{ end }}
  {{- if include "davit.isOn" (.replace).restartSingleReplicas }}{{ $restartsDeployments = true }}{{ end }}
  {{- if include "davit.isNotOff" .protectLocalVolumes }}{{ $protectsVolumes = true }}{{ end }}
  {{- if include "davit.isOn" (.hetzner).managedFirewall }}{{ $mayManageFirewall = true }}{{ end }}
  {{- if and (or .join .talos) (include "davit.isNotOff" (.hetzner).managedFirewall) }}{{ $mayManageFirewall = true }}{{ end }}
  {{- range $key, $_ := .labels }}
    {{- if hasPrefix "node-role.kubernetes.io/" $key }}{{ $labelsNodes = true }}{{ end }}
  {{- end }}
{{- end }}

{{- $readsNodes := or $readsPods $protectsVolumes $mayManageFirewall (include "davit.isNotOff" $features.readTaints) (include "davit.isNotOff" $features.learnCapacity) }}

{{- $verbs := list }}
{{- if $readsNodes }}{{ $verbs = list "list" "watch" }}{{ end }}
{{- if or $labelsNodes $replaces }}{{ $verbs = concat $verbs (list "list" "watch" "patch") }}{{ end }}
{{- if include "davit.isNotOff" $features.deleteNodes }}{{ $verbs = concat $verbs (list "list" "watch" "delete") }}{{ end }}
{{- include "davit.grant" (dict "root" . "name" "nodes" "rules" (include "davit.rule" (list "" "nodes" $verbs))) }}

{{- if include "davit.keepsPriorities" . }}
{{- $rules := include "davit.rule" (list "" "configmaps" (list "get" "patch")) }}
{{- $rules = printf "%s\n  resourceNames: [%s]" $rules (include "davit.priorityConfigMap" .) }}
{{- include "davit.grant" (dict "root" . "name" "priorities" "namespace" (include "davit.autoscaler.namespace" .) "rules" $rules) }}
{{- end }}

{{- with include "davit.autoscaler.statusMap" . }}
{{- $rules := printf "%s\n  resourceNames: [%s]" (include "davit.rule" (list "" "configmaps" (list "get"))) (toJson .) }}
{{- include "davit.grant" (dict "root" $ "name" "status" "namespace" (include "davit.autoscaler.namespace" $) "rules" $rules) }}
{{- end }}

{{- /* `davit pause` and `davit reserve` create this ConfigMap. It is not part of the release, so no upgrade or sync resets it. */}}
{{- if include "davit.isNotOff" $features.controls }}
{{- $rules := printf "%s\n  resourceNames: [davit-controls]" (include "davit.rule" (list "" "configmaps" (list "list" "watch"))) }}
{{- include "davit.grant" (dict "root" . "name" "controls" "namespace" (include "davit.namespace" .) "rules" $rules) }}
{{- end }}

{{- if $restartsDeployments }}
{{- $rules := include "davit.rule" (list "apps" "deployments" (list "get" "patch")) }}
{{- include "davit.grant" (dict "root" . "name" "restarts" "rules" $rules) }}
{{- end }}

{{- if or $protectsVolumes $replaces $countsPods }}
{{- $rules := include "davit.rule" (list "" "persistentvolumes, persistentvolumeclaims" (list "list" "watch")) }}
{{- include "davit.grant" (dict "root" . "name" "volumes" "rules" $rules) }}
{{- end }}

{{- if $readsPods }}
{{- $rules := include "davit.rule" (list "" "pods" (list "list" "watch")) }}
{{- if $replaces }}
{{- $rules = printf "%s\n%s" $rules (include "davit.rule" (list "policy" "poddisruptionbudgets" (list "list" "watch"))) }}
{{- $rules = printf "%s\n%s" $rules (include "davit.rule" (list "storage.k8s.io" "csinodes" (list "list" "watch"))) }}
{{- end }}
{{- include "davit.grant" (dict "root" . "name" "workloads" "rules" $rules) }}
{{- end }}

{{- if or (include "davit.isOn" $features.events) $replaces }}
{{- $rules := include "davit.rule" (list "events.k8s.io" "events" (list "create")) }}
{{- include "davit.grant" (dict "root" . "name" "events" "namespace" (include "davit.namespace" .) "rules" $rules) }}
{{- end }}

{{- if $makesTokens }}
{{- $rules := include "davit.rule" (list "" "secrets" (list "create" "delete")) }}
{{- include "davit.grant" (dict "root" . "name" "join-tokens" "namespace" "kube-system" "rules" $rules) }}
{{- $rules = printf "%s\n  resourceNames: [cluster-info, kube-root-ca.crt]" (include "davit.rule" (list "" "configmaps" (list "get"))) }}
{{- include "davit.grant" (dict "root" . "name" "cluster-info" "namespace" "kube-public" "rules" $rules) }}
{{- if ge (include "davit.clusterMinor" . | int) 30 }}{{ include "davit.tokenPolicy" . }}{{ end }}
{{- end }}

{{- if include "davit.makesCertificates" . }}
{{- $names := list (include "davit.serverSecret" .) (include "davit.clientSecret" .) }}
{{- $rules := printf "%s\n  resourceNames: %s" (include "davit.rule" (list "" "secrets" (list "get" "patch"))) (toJson $names) }}
{{- include "davit.grant" (dict "root" . "name" "certificates" "namespace" (include "davit.namespace" .) "rules" $rules) }}
{{- end }}

{{- with .Values.rbac.extraRules }}
{{- include "davit.grant" (dict "root" $ "name" "extra" "rules" (toYaml .)) }}
{{- end }}

{{- end }}
