version: 1
cluster: demo
clouds:
  hetzner:
    hetzner: {tokenFile: token, endpoint: "HETZNER_ENDPOINT"}
  onprem:
    cloudstack: {configFile: cloud-config}
kubernetes: {readTaints: false}
defaults:
  userData: "#cloud-config\n"
nodeGroups:
  - name: general
    cloud: hetzner
    maxSize: MAX_SIZE
    machineType: [cx33, cpx32]
    location: [fsn1, nbg1]
    image: ubuntu-24.04
    labels: {pool: general}
    hetzner: {networks: [nodes], sshKeys: [ops]}
  - name: batch
    cloud: onprem
    maxSize: 4
    machineType: Medium Instance
    location: zone-1
    image: ubuntu-capi-image v1.34.1
    labels: {pool: batch}
    price: 0.02
    cloudstack: {networks: [nodes]}
