{{- with (.Values.headroom).groups }}
{{- $fullname := include "davit.fullname" $ }}
{{- $class := printf "%s.%s-headroom" (include "davit.namespace" $) $fullname }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "davit.metadata" (dict "root" $ "name" $class "clusterWide" true) }}
{{- /* This is the lowest priority for which the autoscaler still adds a node. */}}
value: -10
preemptionPolicy: Never
description: Placeholders that any other pod displaces.
{{- range $name, $placeholders := . }}
{{- $group := dict }}
{{- range include "davit.groups" $ | fromJsonArray }}{{ if eq (include "davit.text" .name) $name }}{{ $group = . }}{{ end }}{{ end }}
{{- if not $group }}{{ fail (printf "headroom.groups names %q, which is not in config.nodeGroups" $name) }}{{ end }}
{{- $selector := dict }}
{{- range $key, $value := $placeholders.nodeSelector | default $group.labels }}
  {{- if kindIs "string" $value }}
    {{- $_ := set $selector $key $value }}
  {{- else if not (kindIs "invalid" $value) }}
    {{- fail (printf "headroom.groups.%s selects nodes by the label %s, and Helm turns its value into %s, which may not be what you wrote; quote it" $name $key (toJson $value)) }}
  {{- end }}
{{- end }}
{{- if not $selector }}
  {{- fail (printf "headroom.groups.%s has no label by which to select its nodes: give the group a label in config.nodeGroups, or set headroom.groups.%s.nodeSelector" $name $name) }}
{{- end }}
{{- $labels := dict "app.kubernetes.io/name" "davit-headroom" "app.kubernetes.io/instance" $.Release.Name "davit/node-group" $name }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "davit.metadata" (dict "root" $ "suffix" (printf "-headroom-%s" (regexReplaceAll "[^a-z0-9]+" (lower $name) "-"))) }}
spec:
  replicas: {{ int $placeholders.replicas }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ merge dict $labels ($.Values.commonLabels | default dict) | toJson }}
      annotations: {{ merge (dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "true") ($.Values.commonAnnotations | default dict) | toJson }}
    spec:
      priorityClassName: {{ quote $class }}
      terminationGracePeriodSeconds: 0
      automountServiceAccountToken: false
      nodeSelector: {{ toJson $selector }}
      {{- with $group.taints }}
      tolerations:
        {{- range kindIs "slice" . | ternary . (list .) }}
        - {key: {{ include "davit.taintKey" . | quote }}, operator: Exists}
        {{- end }}
      {{- end }}
      {{- with include "davit.imagePullSecrets" $ }}
      imagePullSecrets:
        {{- . | nindent 8 }}
      {{- end }}
      securityContext: {{ toJson $.Values.podSecurityContext }}
      containers:
        - name: pause
          image: {{ include "davit.image" (dict "root" $ "image" $.Values.headroom.image "tag" "3.10") | quote }}
          imagePullPolicy: {{ $.Values.headroom.image.pullPolicy }}
          resources:
            requests: {{ toJson $placeholders.requests }}
          securityContext: {{ toJson $.Values.securityContext }}
{{- end }}
{{- end }}
