replicas: 2
image:
  repository: registry.example.com/davit
  tag: "1.2.3"
imagePullSecrets: [{name: pull}]
credentials:
  extraSecrets: [user-data]
config:
  kubernetes: {learnCapacity: true, learnVersion: true, labelDrift: true, deleteNodes: true, events: true}
  defaults:
    join: {distribution: kubeadm, endpoint: "10.0.0.2:6443", perMachineToken: true}
    replace: {restartSingleReplicas: true}
  nodeGroups:
    - name: general
      maxSize: 20
      machineType: [cx33, cpx32]
      location: [fsn1, nbg1]
      image: ubuntu-24.04
log: {format: json, level: debug}
autoscaler:
  balance: true
  leaseName: old-autoscaler
  extraArgs:
    expander: priority,price
    max-nodes-total: 1000000
    scale-down-utilization-threshold: 0.6
    startup-taint: [a, b]
  extraEnv: [{name: GOMEMLIMIT, value: 500MiB}]
extraEnv: [{name: SSL_CERT_FILE, value: /trust/ca.crt}]
extraVolumes: [{name: trust, configMap: {name: trust}}]
extraVolumeMounts: [{name: trust, mountPath: /trust}]
nodeSelector: {pool: system}
tolerations: [{key: pool, operator: Exists}]
bindAddress: "::"
podLabels: {team: platform}
podAnnotations: {note: hello}
networkPolicy:
  httpFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
rbac:
  extraRules: [{apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}]
