{{/*
RBAC cannot limit `create` to a type of Secret, and one of another type would give davit the token
of any ServiceAccount in kube-system. This policy leaves it only its own bootstrap tokens.
*/}}
{{- define "davit.tokenPolicy" -}}
{{- $name := printf "%s.%s-join-tokens" (include "davit.namespace" .) (include "davit.fullname" .) -}}
{{- $metadata := include "davit.metadata" (dict "root" . "name" $name "clusterWide" true) -}}
{{- $user := printf "system:serviceaccount:%s:%s" (include "davit.namespace" .) (include "davit.serviceAccountName" .) -}}
{{- $groups := list -}}
{{- range list "kubeadm" "k3s" "rke2" -}}
  {{- $groups = append $groups (printf "system:bootstrappers:%s:default-node-token" . | b64enc) -}}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, DELETE]
        resources: [secrets]
  matchConditions:
    - name: davit-in-kube-system
      expression: {{ printf "request.userInfo.username == %s && request.namespace == 'kube-system'" (toJson $user) | toJson }}
  variables:
    - name: secret
      expression: "request.operation == 'CREATE' ? object : oldObject"
  validations:
    - expression: >-
        variables.secret.type == 'bootstrap.kubernetes.io/token' &&
        variables.secret.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'davit'
      message: davit may create and delete only its own bootstrap tokens
      reason: Forbidden
    - expression: >-
        request.operation != 'CREATE' ||
        (has(object.data) && 'expiration' in object.data &&
        object.data[?'auth-extra-groups'].orValue('') in {{ toJson $groups }})
      message: a bootstrap token from davit must expire, and may only let a node join
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
