version: v1alpha1
machine:
  type: worker
  token: aaaaaa.0000000000000000
  ca: {crt: bm9uZQ==, key: ""}
  kubelet:
    extraConfig:
      maxPods: 250
      kubeReserved: {cpu: 100m, memory: 512Mi}
      registerWithTaints: [{key: workload, value: batch, effect: NoSchedule}]
cluster:
  token: bbbbbb.0000000000000000
  controlPlane: {endpoint: "https://10.0.0.2:6443"}
