version: v1alpha1
machine:
  type: worker
  token: aaaaaa.0000000000000000
  ca: {crt: bm9uZQ==, key: ""}
cluster:
  token: bbbbbb.0000000000000000
---
apiVersion: v1alpha1
kind: HostnameConfig
auto: stable
---
apiVersion: v1alpha1
kind: KubeClusterConfig
clusterName: prod
endpoint: https://10.0.0.2:6443
---
apiVersion: v1alpha1
kind: KubeNodeConfig
nodeIP: {}
---
apiVersion: v1alpha1
kind: KubeletConfig
image: ghcr.io/siderolabs/kubelet:v1.37.0
config: {}
