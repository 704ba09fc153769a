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
{{- $name := include "davit.priorityConfigMap" . }}
{{- $namespace := include "davit.autoscaler.namespace" . }}
---
# davit writes the data. The manifest has none, so Helm, Argo CD and Flux leave it alone.
apiVersion: v1
kind: ConfigMap
{{ include "davit.metadata" (dict "root" . "name" $name "namespace" $namespace) }}
{{- end }}
