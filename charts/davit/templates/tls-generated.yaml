{{- if not (or .Values.autoscaler.enabled .Values.tls.certManager .Values.tls.existingSecret) }}
{{- $names := dict "server" (include "davit.serverSecret" .) "client" (include "davit.clientSecret" .) }}
{{- $data := dict }}
{{- range $side, $name := $names }}
  {{- $_ := set $data $side ((lookup "v1" "Secret" (include "davit.namespace" $) $name).data | default dict) }}
{{- end }}

{{- /* The CA's key is thrown away, so no third certificate can exist, and the two are only made together. */}}
{{- $kept := get $data.server "ca.crt" }}
{{- if not (and $kept (eq $kept (get $data.client "ca.crt"))) }}
  {{- $days := int .Values.tls.validityDays }}
  {{- $ca := genCA "davit" $days }}
  {{- $server := genSignedCert "davit-server" (list "127.0.0.1") (list (include "davit.serviceHost" .) "localhost") $days $ca }}
  {{- $client := genSignedCert "cluster-autoscaler" nil nil $days $ca }}
  {{- range $side, $pair := dict "server" $server "client" $client }}
    {{- $_ := set $data $side (dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key)) }}
  {{- end }}
{{- end }}

{{- range $side, $name := $names }}
---
apiVersion: v1
kind: Secret
{{ include "davit.metadata" (dict "root" $ "name" $name) }}
type: kubernetes.io/tls
data:
  {{- get $data $side | toYaml | nindent 2 }}
{{- end }}
{{- end }}
