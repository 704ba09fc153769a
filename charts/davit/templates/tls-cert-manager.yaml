{{- if and .Values.tls.certManager (not .Values.autoscaler.enabled) }}
{{- /* Whoever holds a certificate from this CA can delete machines, so the release has an issuer of its own. */}}
{{- $fullname := include "davit.fullname" . }}
{{- $hours := mul .Values.tls.validityDays 24 }}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "davit.metadata" (dict "root" . "suffix" "-self-signed") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "davit.metadata" (dict "root" . "suffix" "-ca") }}
spec:
  isCA: true
  commonName: davit
  secretName: {{ $fullname }}-ca
  {{- /* It is renewed with a third of its life left, so no certificate outlives it. */}}
  duration: {{ mul $hours 3 }}h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $fullname }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "davit.metadata" (dict "root" . "suffix" "-ca") }}
spec:
  ca: {secretName: {{ $fullname }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "davit.metadata" (dict "root" . "suffix" "-server") }}
spec:
  commonName: davit-server
  dnsNames: [{{ include "davit.serviceHost" . }}, localhost]
  ipAddresses: [127.0.0.1]
  usages: [digital signature, server auth]
  secretName: {{ include "davit.serverSecret" . }}
  duration: {{ $hours }}h
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: {{ $fullname }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "davit.metadata" (dict "root" . "suffix" "-client") }}
spec:
  commonName: cluster-autoscaler
  usages: [digital signature, client auth]
  secretName: {{ include "davit.clientSecret" . }}
  duration: {{ $hours }}h
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: {{ $fullname }}-ca}
{{- end }}
