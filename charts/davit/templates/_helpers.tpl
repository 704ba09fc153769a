{{- define "davit.name" -}}
{{- .Values.nameOverride | default "davit" -}}
{{- end }}

{{- define "davit.namespace" -}}
{{- .Values.namespaceOverride | default .Release.Namespace -}}
{{- end }}

{{/* This name leaves space for every suffix. Unlike a release's name, it is always valid for a Service. */}}
{{- define "davit.fullname" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (contains (include "davit.name" .) $name) }}{{ $name = printf "%s-%s" $name (include "davit.name" .) }}{{ end -}}
{{- if regexMatch "^[0-9]" $name }}{{ $name = printf "davit-%s" $name }}{{ end -}}
{{- .Values.fullnameOverride | default $name | trunc 50 | trimAll "-" -}}
{{- end }}

{{- define "davit.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (include "davit.fullname" .) -}}
{{- end }}

{{- define "davit.selectorLabels" -}}
app.kubernetes.io/name: {{ include "davit.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "davit.labels" -}}
{{ include "davit.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}

{{/*
An object's metadata. Takes root, and optionally a suffix for the release's name or a whole name,
another namespace or clusterWide, and more labels and annotations.
*/}}
{{- define "davit.metadata" -}}
metadata:
  name: {{ .name | default (print (include "davit.fullname" .root) (.suffix | default "")) | quote }}
  {{- if not .clusterWide }}
  namespace: {{ .namespace | default (include "davit.namespace" .root) | quote }}
  {{- end }}
  labels:
    {{- merge (include "davit.labels" .root | fromYaml) (.labels | default dict) (.root.Values.commonLabels | default dict) | toYaml | nindent 4 }}
  {{- with merge dict (.annotations | default dict) (.root.Values.commonAnnotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Takes root, an image's values and the tag to use when they name none. */}}
{{- define "davit.image" -}}
{{- $repository := .image.repository -}}
{{- with (.root.Values.global).imageRegistry -}}
  {{- $path := regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "" -}}
  {{- $repository = printf "%s/%s" (trimSuffix "/" .) $path -}}
{{- end -}}
{{ $repository }}:{{ .image.tag | default .tag }}{{ with .image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Umbrella charts list global pull Secrets either as names or as objects. */}}
{{- define "davit.imagePullSecrets" -}}
{{- $all := list -}}
{{- range concat (.Values.imagePullSecrets | default list) ((.Values.global).imagePullSecrets | default list) -}}
  {{- $all = append $all (kindIs "string" . | ternary (dict "name" .) .) -}}
{{- end -}}
{{- with $all }}{{ uniq . | toYaml }}{{ end -}}
{{- end }}

{{/* Takes the chart's probes as YAML and the values that change them. Another handler replaces the chart's. */}}
{{- define "davit.probes" -}}
{{- $probes := fromYaml (index . 0) -}}
{{- range $name, $given := pick (index . 1) "livenessProbe" "readinessProbe" "startupProbe" -}}
  {{- with $given -}}
    {{- $own := get $probes $name | default (pick $probes.livenessProbe "httpGet") -}}
    {{- if pick . "exec" "grpc" "httpGet" "tcpSocket" }}{{ $own = omit $own "httpGet" "tcpSocket" }}{{ end -}}
    {{- $_ := set $probes $name (mergeOverwrite (deepCopy $own) .) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $probes -}}
{{- end }}

{{- define "davit.ownProbes" -}}
livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 5}
{{- end }}

{{- define "davit.autoscaler.probes" -}}
livenessProbe: {httpGet: {path: /health-check, port: autoscaler}, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {tcpSocket: {port: autoscaler}, periodSeconds: 5}
{{- end }}

{{/* Two pods are safe only with leader election. */}}
{{- define "davit.mayOverlap" -}}
{{- if .Values.autoscaler.enabled }}{{ include "davit.autoscaler.isOn" (list . "leader-elect" "true") }}{{ end -}}
{{- end }}

{{/* A scalar as text. Helm holds numbers as floats, which toString would print as 1e+06. */}}
{{- define "davit.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end }}

{{/*
A file as a ConfigMap's value, byte for byte. Only plain text survives as a block: Helm trims the
end of a manifest and deletes "<no value>" from it.
*/}}
{{- define "davit.file" -}}
{{- if regexMatch "^[!-;=-~][ -;=-~\n]*[!-;=-~]\n$" . -}}
|{{ trimSuffix "\n" . | nindent 4 }}
{{- else -}}
{{ toJson . }}
{{- end -}}
{{- end }}

{{- define "davit.bindHost" -}}
{{- ternary "[::]" .Values.bindAddress (eq .Values.bindAddress "::") -}}
{{- end }}

{{- define "davit.serviceHost" -}}
{{ include "davit.fullname" . }}.{{ include "davit.namespace" . }}.svc
{{- end }}

{{/* cert-manager's Secrets have different names, because Helm could not take them over after a change of source. */}}
{{- define "davit.serverSecret" -}}
{{- $suffix := ternary "-server-cert" "-server-tls" .Values.tls.certManager -}}
{{- .Values.tls.existingSecret | default (print (include "davit.fullname" .) $suffix) -}}
{{- end }}

{{- define "davit.clientSecret" -}}
{{- $suffix := ternary "-client-cert" "-client-tls" .Values.tls.certManager -}}
{{- .Values.tls.existingClientSecret | default (print (include "davit.fullname" .) $suffix) -}}
{{- end }}

{{- define "davit.makesCertificates" -}}
{{- if not (or .Values.autoscaler.enabled .Values.tls.certManager .Values.tls.existingSecret) }}true{{ end -}}
{{- end }}

{{/* On the node's network every process could reach a loopback port, but not a socket in the pod. */}}
{{- define "davit.usesSocket" -}}
{{- if and .Values.autoscaler.enabled .Values.hostNetwork }}true{{ end -}}
{{- end }}

{{/* Where the autoscaler in davit's pod calls it. */}}
{{- define "davit.localAddress" -}}
{{- if include "davit.usesSocket" . }}unix:///run/davit/grpc.sock{{ else }}127.0.0.1:8086{{ end -}}
{{- end }}

{{- define "davit.isPinned" -}}
{{- if kindIs "bool" .Values.pinToControlPlane -}}
  {{- if .Values.pinToControlPlane }}true{{ end -}}
{{- else if not (or .Values.nodeSelector (hasKey (.Values.affinity | default dict) "nodeAffinity")) -}}
  true
{{- end -}}
{{- end }}

{{- define "davit.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- if include "davit.isPinned" . }}
  {{- /* A node has to meet only one term, so each gets the pin. */}}
  {{- $pin := dict "key" "node-role.kubernetes.io/control-plane" "operator" "Exists" }}
  {{- $nodes := $affinity.nodeAffinity | default dict }}
  {{- $terms := ($nodes.requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms | default (list dict) }}
  {{- range $terms }}{{ $_ := set . "matchExpressions" (append (.matchExpressions | default list) $pin) }}{{ end }}
  {{- $_ := set $nodes "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
  {{- $_ = set $affinity "nodeAffinity" $nodes }}
{{- end }}
{{- if not (hasKey $affinity "podAntiAffinity") }}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels:
            {{- include "davit.selectorLabels" . | nindent 12 }}
{{- end }}
{{- with $affinity }}
{{ toYaml . }}
{{- end }}
{{- end }}
