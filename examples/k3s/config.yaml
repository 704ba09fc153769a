# A k3s cluster on Hetzner Cloud, from the stock Ubuntu image and with no Hetzner controller manager.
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
    machineType: [cx33, cpx32]
    location: [fsn1, nbg1]
    image: ubuntu-24.04
    labels: {pool: general}
    kubelet:
      systemReserved: {cpu: 100m, memory: 400Mi}
    hetzner:
      networks: [nodes]
    join:
      distribution: k3s
      endpoint: 10.0.0.2:6443
      perMachineToken: true
      release: v1.34.1+k3s1
      nodeIP: private
