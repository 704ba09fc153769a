# A first config: one group on Hetzner Cloud, whose servers run the cloud-init in join.yaml.
#
# Make two files beside this one, then run `davit check --config hetzner.yaml`:
#   HCLOUD_TOKEN  a Read & Write API token of the project
#   join.yaml     the cloud-init that joins a server to your cluster
version: 1
cluster: prod
clouds:
  main:
    hetzner: {tokenFile: HCLOUD_TOKEN}
nodeGroups:
  - name: general
    maxSize: 20
    requirements: {minCpu: 2, maxCpu: 16} # the cheapest type that fits the pods and is in stock
    location: [fsn1, nbg1]
    image: ubuntu-24.04
    userDataFile: join.yaml
