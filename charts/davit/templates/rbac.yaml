{{- /* Of the templates that read the config, Helm renders this one first. */}}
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

{{- /* davit itself needs only what its config switches on. */}}
{{- $features := (include "davit.config" . | fromJson).kubernetes | default dict }}
{{- $makesTokens := false }}
{{- $protectsVolumes := false }}
{{- range include "davit.groups" . | fromJsonArray }}
  {{- if (.join).perMachineToken }}{{ $makesTokens = true }}{{ end }}
  {{- if include "davit.isNotOff" .protectLocalVolumes }}{{ $protectsVolumes = true }}{{ end }}
{{- end }}

{{- $verbs := list }}
{{- if or $protectsVolumes (include "davit.isNotOff" $features.readTaints) }}{{ $verbs = list "list" "watch" }}{{ end }}
{{- if $features.learnCapacity }}{{ $verbs = concat $verbs (list "list" "watch") }}{{ end }}
{{- $replaces := include "davit.replaces" . }}
{{- if or $features.labelDrift $replaces }}{{ $verbs = concat $verbs (list "list" "watch" "patch") }}{{ end }}
{{- if $features.deleteNodes }}{{ $verbs = concat $verbs (list "list" "delete") }}{{ end }}
{{- include "davit.grant" (dict "root" . "name" "nodes" "rules" (include "davit.rule" (list "" "nodes" $verbs))) }}

{{- if include "davit.keepsPriorities" . }}
{{- $rules := include "davit.rule" (list "" "configmaps" (list "get" "patch")) }}
{{- $rules = printf "%s\n  resourceNames: [cluster-autoscaler-priority-expander]" $rules }}
{{- include "davit.grant" (dict "root" . "name" "priorities" "namespace" (include "davit.autoscaler.namespace" .) "rules" $rules) }}
{{- end }}

{{- with include "davit.autoscaler.statusMap" . }}
{{- $rules := printf "%s\n  resourceNames: [%s]" (include "davit.rule" (list "" "configmaps" (list "get"))) (toJson .) }}
{{- include "davit.grant" (dict "root" $ "name" "status" "namespace" (include "davit.autoscaler.namespace" $) "rules" $rules) }}
{{- end }}

{{- if or $protectsVolumes $replaces }}
{{- $rules := include "davit.rule" (list "" "persistentvolumes, persistentvolumeclaims" (list "list" "watch")) }}
{{- include "davit.grant" (dict "root" . "name" "volumes" "rules" $rules) }}
{{- end }}

{{- if $replaces }}
{{- $rules := include "davit.rule" (list "" "pods" (list "list" "watch")) }}
{{- $rules = printf "%s\n%s" $rules (include "davit.rule" (list "policy" "poddisruptionbudgets" (list "list" "watch"))) }}
{{- $rules = printf "%s\n%s" $rules (include "davit.rule" (list "storage.k8s.io" "csinodes" (list "list" "watch"))) }}
{{- include "davit.grant" (dict "root" . "name" "workloads" "rules" $rules) }}
{{- end }}

{{- if or $features.events $replaces }}
{{- $rules := include "davit.rule" (list "events.k8s.io" "events" (list "create")) }}
{{- include "davit.grant" (dict "root" . "name" "events" "namespace" (include "davit.namespace" .) "rules" $rules) }}
{{- end }}

{{- if $makesTokens }}
{{- $rules := include "davit.rule" (list "" "secrets" (list "create" "delete")) }}
{{- include "davit.grant" (dict "root" . "name" "join-tokens" "namespace" "kube-system" "rules" $rules) }}
{{- $rules = printf "%s\n  resourceNames: [cluster-info]" (include "davit.rule" (list "" "configmaps" (list "get"))) }}
{{- include "davit.grant" (dict "root" . "name" "cluster-info" "namespace" "kube-public" "rules" $rules) }}
{{- end }}

{{- with .Values.rbac.extraRules }}
{{- include "davit.grant" (dict "root" $ "name" "extra" "rules" (toYaml .)) }}
{{- end }}

{{- end }}
