version: 1
cluster: prod
clouds:
  main:
    hetzner: {tokenFile: token, endpoint: "http://127.0.0.1:9/v1"}
kubernetes: {deleteNodes: true}
defaults: {maxSize: 5, machineType: cx33, location: fsn1, image: ubuntu-24.04, hetzner: {networks: [nodes]}}
nodeGroups:
  - name: port # RKE2's agents register at 9345; 6443 is its API server
    join: {distribution: rke2, endpoint: "10.0.0.2:6443", tokenFile: join-token, release: v1.34.1+rke2r1}
  - name: loopback # as in the kubeconfig that k3s writes
    join: {distribution: k3s, endpoint: "https://127.0.0.1:6443", tokenFile: join-token, release: v1.34.1+k3s1}
  - name: release # `image` takes {version}; here it reaches the installer as it is
    kubernetesVersion: 1.34.1
    join: {distribution: k3s, endpoint: 10.0.0.2, tokenFile: join-token, release: "v{version}+k3s1"}
  - name: header # cloud-init ignores text that does not open with one of its headers
    userData: |
      packages: [curl]
      runcmd: [/usr/local/bin/join]
