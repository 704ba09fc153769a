apiVersion: v1
kind: Service
{{ include "davit.metadata" (dict "root" . "suffix" "-metrics" "labels" (dict "app.kubernetes.io/component" "metrics")) }}
spec:
  clusterIP: None
  {{- /* A pod that is not ready is the one whose metrics and status are wanted. */}}
  publishNotReadyAddresses: true
  selector:
    {{- include "davit.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: 8087, targetPort: http}
    {{- if .Values.autoscaler.enabled }}
    - {name: autoscaler, port: 8085, targetPort: autoscaler}
    {{- end }}
{{- if not .Values.autoscaler.enabled }}
---
apiVersion: v1
kind: Service
{{ include "davit.metadata" (dict "root" .) }}
spec:
  selector:
    {{- include "davit.selectorLabels" . | nindent 4 }}
  ports:
    {{- /* Service meshes assume that a port named grpc is plaintext. */}}
    - {name: tls-grpc, port: 8086, targetPort: grpc}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "davit.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels:
      {{- include "davit.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  ingress:
    - ports:
        - port: 8087
        {{- if .Values.autoscaler.enabled }}
        - port: {{ include "davit.autoscaler.port" . }}
        {{- end }}
      {{- with .Values.networkPolicy.httpFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if not .Values.autoscaler.enabled }}
    - ports:
        - port: 8086
      from:
        {{- toYaml .Values.networkPolicy.grpcFrom | nindent 8 }}
    {{- end }}
{{- end }}
