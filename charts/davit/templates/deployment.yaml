{{- $fullname := include "davit.fullname" . -}}
{{- $shared := .Values.autoscaler.enabled -}}
{{- $expander := include "davit.servesExpander" . -}}
{{- $host := include "davit.bindHost" . -}}
{{- $image := include "davit.image" (dict "root" . "image" .Values.image "tag" .Chart.AppVersion) -}}
apiVersion: apps/v1
kind: Deployment
{{ include "davit.metadata" (dict "root" .) }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if .Values.updateStrategy }}
    {{- toYaml .Values.updateStrategy | nindent 4 }}
    {{- /* Two pods cannot share a node's ports. */}}
    {{- else if and (include "davit.mayOverlap" .) (not .Values.hostNetwork) }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "davit.selectorLabels" . | nindent 6 }}
  {{- /* The pod has no checksum of `config`, because davit reloads it without a restart. */}}
  template:
    metadata:
      labels:
        {{- merge (include "davit.selectorLabels" . | fromYaml) (.Values.podLabels | default dict) (.Values.commonLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- $annotations := dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "false" "kubectl.kubernetes.io/default-container" "davit" }}
        {{- mergeOverwrite $annotations (.Values.commonAnnotations | default dict) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "davit.serviceAccountName" . | quote }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- /* davit shuts down within 25 s. */}}
      terminationGracePeriodSeconds: 30
      {{- /* A Service named davit would otherwise set DAVIT_PORT and the like. */}}
      enableServiceLinks: false
      hostNetwork: {{ .Values.hostNetwork }}
      dnsPolicy: {{ .Values.dnsPolicy }}
      {{- range $key, $value := pick .Values "dnsConfig" "hostAliases" }}
      {{- with $value }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $own := dict "labelSelector" (dict "matchLabels" (include "davit.selectorLabels" $ | fromYaml)) }}
        {{- range . }}
        - {{ hasKey . "labelSelector" | ternary . (merge dict . $own) | toJson }}
        {{- end }}
      {{- end }}
      {{- with include "davit.imagePullSecrets" . }}
      imagePullSecrets:
        {{- . | nindent 8 }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- include "davit.affinity" . | trim | nindent 8 }}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
        - {key: node-role.kubernetes.io/etcd, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        {{- with .Values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- if include "davit.makesCertificates" . }}
      initContainers:
        - name: certificates
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - certificates
            - --namespace={{ include "davit.namespace" . }}
            - --server-secret={{ include "davit.serverSecret" . }}
            - --client-secret={{ include "davit.clientSecret" . }}
            - --host={{ include "davit.serviceHost" . }}
            - --days={{ int .Values.tls.validityDays }}
            - --output=/etc/davit-tls
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: davit-tls, mountPath: /etc/davit-tls}
      {{- end }}
      containers:
        - name: davit
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/davit/davit.yaml
            - --listen={{ ternary (include "davit.localAddress" .) (print $host ":8086") $shared }}
            - --http-listen={{ $host }}:8087
            {{- if not $shared }}
            - --tls-cert=/etc/davit-tls/tls.crt
            - --tls-key=/etc/davit-tls/tls.key
            - --tls-client-ca=/etc/davit-tls/ca.crt
            {{- end }}
            {{- if $expander }}
            - --expander-listen={{ include "davit.expanderAddress" . }}
            - --expander-cert={{ include "davit.expanderCertificate" . }}
            {{- end }}
            {{- if include "davit.keepsPriorities" . }}
            - --keep-priorities={{ include "davit.autoscaler.namespace" . }}
            {{- end }}
            {{- with include "davit.autoscaler.statusMap" . }}
            - {{ printf "--autoscaler-status=%s/%s" (include "davit.autoscaler.namespace" $) . | toJson }}
            {{- end }}
            {{- if include "davit.replaces" . }}
            - --autoscaler-release=1.{{ include "davit.autoscaler.minor" . }}
            {{- range list "local-storage" "system-pods" "custom-controller-pods" }}
            {{- if not (include "davit.autoscaler.isOn" (list $ (print "skip-nodes-with-" .) "true")) }}
            - --skip-nodes-with-{{ . }}=false
            {{- end }}
            {{- end }}
            {{- with include "davit.autoscaler.flag" (list . "expendable-pods-priority-cutoff" "") }}
            - {{ print "--expendable-pods-priority-cutoff=" . | toJson }}
            {{- end }}
            {{- end }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            {{- $tokenSecret := .Values.credentials.existingSecret }}
            {{- range .Values.extraEnv }}{{ if eq .name "HCLOUD_TOKEN" }}{{ $tokenSecret = "" }}{{ end }}{{ end }}
            {{- with $tokenSecret }}
            - name: HCLOUD_TOKEN
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: HCLOUD_TOKEN, optional: true}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8087}
            {{- if not $shared }}
            - {name: grpc, containerPort: 8086}
            {{- end }}
          {{- include "davit.probes" (list (include "davit.ownProbes" .) .Values) | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: davit-config, mountPath: /etc/davit, readOnly: true}
            {{- if not $shared }}
            - {name: davit-tls, mountPath: /etc/davit-tls, readOnly: true}
            {{- end }}
            {{- if include "davit.usesSocket" . }}
            - {name: davit-socket, mountPath: /run/davit}
            {{- end }}
            {{- if $expander }}
            - {name: davit-expander, mountPath: /etc/davit-expander}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- if $shared }}
        - name: cluster-autoscaler
          image: {{ include "davit.image" (dict "root" . "image" .Values.autoscaler.image "tag" (include "davit.autoscaler.defaultTag" .)) | quote }}
          imagePullPolicy: {{ .Values.autoscaler.image.pullPolicy }}
          command: [/cluster-autoscaler]
          args:
            {{- range $name, $values := include "davit.autoscaler.flags" . | fromJson }}
            {{- range $values }}
            {{- /* The kubelet expands $(NAME) in arguments, and reads $$ as $. */}}
            - {{ printf "--%s=%s" $name (replace "$" "$$" .) | toJson }}
            {{- end }}
            {{- end }}
          {{- with .Values.autoscaler.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.autoscaler.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: autoscaler, containerPort: {{ include "davit.autoscaler.port" . }}}
          {{- include "davit.probes" (list (include "davit.autoscaler.probes" .) .Values.autoscaler) | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.autoscaler.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: davit-autoscaler, mountPath: /etc/autoscaler, readOnly: true}
            {{- if include "davit.usesSocket" . }}
            - {name: davit-socket, mountPath: /run/davit}
            {{- end }}
            {{- if $expander }}
            - {name: davit-expander, mountPath: /etc/davit-expander, readOnly: true}
            {{- end }}
            {{- with .Values.autoscaler.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        - name: davit-config
          projected:
            sources:
              - configMap: {name: {{ quote $fullname }}}
              {{- range prepend (.Values.credentials.extraSecrets | default list) .Values.credentials.existingSecret | compact | uniq }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        {{- if $shared }}
        - name: davit-autoscaler
          configMap: {name: {{ printf "%s-autoscaler" $fullname | quote }}}
        {{- else if include "davit.makesCertificates" . }}
        - name: davit-tls
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- else }}
        - name: davit-tls
          secret: {secretName: {{ include "davit.serverSecret" . | quote }}}
        {{- end }}
        {{- if include "davit.usesSocket" . }}
        - name: davit-socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- end }}
        {{- if $expander }}
        - name: davit-expander
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "davit.metadata" (dict "root" .) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "davit.selectorLabels" . | nindent 6 }}
{{- end }}
