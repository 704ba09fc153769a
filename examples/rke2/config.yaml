# An RKE2 cluster on Hetzner Cloud, whose servers run with `cloud-provider-name: external` and
# Hetzner's controller manager.
#
# Make one file beside this one, then run `davit check --config config.yaml`:
#   token       a Hetzner Cloud API token with write access
version: 1
cluster: prod
clouds:
  main:
    hetzner:
      tokenFile: token
nodeGroups:
  - name: general
    maxSize: 20
    machineType: cpx32
    location: [fsn1, nbg1]
    image: ubuntu-24.04
    labels: {pool: general}
    kubelet:
      systemReserved: {cpu: 200m, memory: 600Mi}
      evictionHard: {memory.available: 200Mi}
    # RKE2's kube-proxy.
    staticPods: {cpu: 250m, memory: 128Mi, pods: 1}
    hetzner:
      networks: [nodes]
    join:
      distribution: rke2
      endpoint: 10.0.0.2:9345
      perMachineToken: true
      release: v1.34.1+rke2r1
      nodeIP: private
      cloudControllerManager: true
