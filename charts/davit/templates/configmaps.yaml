apiVersion: v1
kind: ConfigMap
{{ include "davit.metadata" (dict "root" .) }}
data:
  davit.yaml: {{ include "davit.file" (include "davit.configText" .) }}
---
apiVersion: v1
kind: ConfigMap
{{ include "davit.metadata" (dict "root" . "suffix" "-autoscaler") }}
data:
  cloud-config.yaml: |
    {{- if .Values.autoscaler.enabled }}
    address: {{ include "davit.localAddress" . }}
    {{- else }}
    address: {{ include "davit.serviceHost" . }}:8086
    cert: /etc/autoscaler/tls.crt
    key: /etc/autoscaler/tls.key
    cacert: /etc/autoscaler/ca.crt
    {{- end }}
{{- if include "davit.keepsPriorities" . }}
{{- $name := "cluster-autoscaler-priority-expander" }}
{{- $namespace := include "davit.autoscaler.namespace" . }}
---
# davit writes the data. The manifest has none, so Helm, Argo CD and Flux leave it alone.
apiVersion: v1
kind: ConfigMap
{{ include "davit.metadata" (dict "root" . "name" $name "namespace" $namespace) }}
{{- /* A ranking that davit has not yet replaced stays, since the old pod chooses by it. */}}
{{- $live := lookup "v1" "ConfigMap" $namespace $name }}
{{- if and $live.data (not (hasKey ($live.metadata.annotations | default dict) "davit/keeps-priorities")) }}
data: {{ toJson $live.data }}
{{- end }}
{{- end }}
