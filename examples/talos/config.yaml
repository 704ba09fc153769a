# A Talos cluster on Hetzner Cloud. The image is a snapshot of Talos that you have labelled os=talos.
#
# Put two files beside this one, then run `davit check --config config.yaml`:
#   token        a Hetzner Cloud API token with write access
#   worker.yaml  the one that `talosctl gen config` wrote for the cluster, with your patches
version: 1
cluster: prod
clouds:
  main:
    hetzner:
      tokenFile: token
nodeGroups:
  - name: general
    maxSize: 20
    machineType: cx33
    location: [fsn1, nbg1]
    image: os=talos
    labels: {pool: general}
    kubelet:
      # Left empty, Talos would reserve amounts that the template node does not know of.
      systemReserved: {cpu: 50m, memory: 384Mi, ephemeral-storage: 256Mi, pid: 100}
    hetzner:
      networks: [nodes]
    talos:
      workerFile: worker.yaml
      nodeIP: 10.0.0.0/16
