{{- if include "davit.makesCertificates" . }}
{{- range list (include "davit.serverSecret" .) (include "davit.clientSecret" .) }}
---
# davit's pod writes the data. The manifest has none, so Helm, Argo CD and Flux leave it alone.
apiVersion: v1
kind: Secret
{{ include "davit.metadata" (dict "root" $ "name" .) }}
{{- /* An existing Secret of type kubernetes.io/tls is kept as it is, because its type cannot change and requires data. */}}
{{- $live := lookup "v1" "Secret" (include "davit.namespace" $) . }}
{{- if eq ($live.type | default "") "kubernetes.io/tls" }}
type: kubernetes.io/tls
data: {{ toJson $live.data }}
{{- end }}
{{- end }}
{{- end }}
