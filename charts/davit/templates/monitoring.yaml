{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{- $monitor := $monitoring.serviceMonitor }}
{{ include "davit.metadata" (dict "root" . "namespace" $monitor.namespace "labels" $monitor.labels) }}
spec:
  {{- if $monitor.namespace }}
  namespaceSelector:
    matchNames: [{{ include "davit.namespace" . | quote }}]
  {{- end }}
  selector:
    matchLabels:
      {{- include "davit.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    {{- range ternary (list "http" "autoscaler") (list "http") .Values.autoscaler.enabled }}
    - port: {{ . }}
      interval: {{ $monitor.interval }}
      {{- range $key, $value := pick $monitor "relabelings" "metricRelabelings" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
    {{- end }}
{{- end }}

{{- if $monitoring.prometheusRule.enabled }}
{{- $scope := printf `job="%s-metrics", namespace=%q` (include "davit.fullname" .) (include "davit.namespace" .) }}
{{- $group := first (.Files.Get "files/alerts.yaml" | replace `job="davit"` $scope | fromYaml).groups }}
{{- $rules := list }}
{{- $base := "" }}
{{- with $monitoring.prometheusRule.manualUrl }}{{ $base = printf "%s/" (trimSuffix "/" .) }}{{ end }}
{{- range $group.rules }}
  {{- $own := get ($monitoring.prometheusRule.labelsByAlert | default dict) .alert | default dict }}
  {{- $_ := mergeOverwrite .labels ($monitoring.prometheusRule.alertLabels | default dict) $own }}
  {{- $_ = set .annotations "runbook_url" (print $base .annotations.runbook_url) }}
  {{- if not (has .alert $monitoring.prometheusRule.disabledAlerts) }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "davit.metadata" (dict "root" . "namespace" $monitoring.prometheusRule.namespace "labels" $monitoring.prometheusRule.labels) }}
spec:
  groups:
    - name: davit
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{- $folder := dict }}
{{- with $monitoring.dashboard.folder }}{{ $folder = dict "grafana_folder" . }}{{ end }}
{{ include "davit.metadata" (dict "root" . "suffix" "-dashboard" "labels" $monitoring.dashboard.labels "annotations" $folder) }}
data:
  davit.json: {{ include "davit.file" (.Files.Get "files/dashboard.json") }}
{{- end }}
