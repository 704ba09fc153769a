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
    image: ubuntu-24.04
    userData: "#cloud-config\n"
    taints: ["node.cilium.io/agent-not-ready=true:NoExecute"]
