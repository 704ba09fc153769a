version: 1
cluster: prod
clouds:
  main:
    hetzner: {tokenFile: token, endpoint: "http://127.0.0.1:9/v1"}
nodeGroups:
  - name: general
    maxSize: 5
    machineType: cx33
    location: fsn1
    image: os=talos
    labels: {pool: general}
    kubelet: {systemReserved: {cpu: 50m, memory: 384Mi}}
    talos: {workerFile: talos-1.14.worker.yaml, nodeIP: 10.0.0.0/16}
