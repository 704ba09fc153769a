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
    hetzner: {networks: [nodes]}
    join: {distribution: rke2, endpoint: 10.0.0.2, tokenFile: join-token, release: v1.34.1+rke2r1, nodeIP: [private, "2000::/3"]}
