{{/* A role and its binding. Takes root, name and rules, and a namespace unless it is cluster-wide. */}}
{{- define "davit.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
{{- /* Releases of one name in two namespaces must not meet in the cluster or in kube-system. */ -}}
{{- $name := printf "%s:%s:%s" (include "davit.namespace" .root) (include "davit.fullname" .root) .name -}}
{{- $metadata := include "davit.metadata" (dict "root" .root "name" $name "namespace" .namespace "clusterWide" (empty .namespace)) -}}
{{- with trim .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules:
  {{- . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "davit.serviceAccountName" $.root | quote }}
    namespace: {{ include "davit.namespace" $.root | quote }}
{{- end }}
{{- end }}

{{/*
From 1.33 the autoscaler waits for every watch, so one missing rule keeps it from starting. An
image's tag need not tell its release, so these are the reads of every supported one.
*/}}
{{- define "davit.rules.autoscalerCluster" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, update]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [""]
  resources: [namespaces, persistentvolumeclaims, persistentvolumes, replicationcontrollers, services]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [daemonsets, replicasets, statefulsets]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceclaims, resourceslices]
  verbs: [list, watch]
{{- end }}

{{/* Kubernetes cannot limit `create` to a name. */}}
{{- define "davit.rules.autoscalerNamespace" -}}
{{- with include "davit.autoscaler.statusMap" . }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ quote . }}]
  verbs: [get, update, delete]
{{- end }}
{{- if include "davit.autoscaler.usesPriorities" . }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
{{- end }}
{{- if include "davit.autoscaler.isOn" (list . "leader-elect" "true") }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "davit.autoscaler.flag" (list . "leader-elect-resource-name" "cluster-autoscaler") | quote }}]
  verbs: [get, update]
{{- end }}
{{- end }}

{{/* Takes (list apiGroup resource verbs). */}}
{{- define "davit.rule" -}}
{{- with index . 2 -}}
- apiGroups: [{{ index $ 0 | quote }}]
  resources: [{{ index $ 1 }}]
  verbs: [{{ uniq . | join ", " }}]
{{- end -}}
{{- end }}
