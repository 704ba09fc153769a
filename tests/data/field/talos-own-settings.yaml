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
    kubelet: {systemReserved: {cpu: 100m, memory: 300Mi}}
    talos: {workerFile: talos-own-settings.worker.yaml}
