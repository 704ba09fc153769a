# A kubeadm cluster on CloudStack, with the Cluster API images, which hold kubeadm and containerd.
#
# Make one file beside this one, then run `davit check --config config.yaml`:
#   cloud-config  the [Global] file that the CloudStack controller manager reads
version: 1
cluster: prod
clouds:
  main:
    cloudstack:
      configFile: cloud-config
defaults:
  location: zone-1
  kubernetesVersion: 1.34.1
  image: ["ubuntu-capi-image v{version}", "ubuntu-capi-image-v{version}"]
  kubelet:
    kubeReserved: {cpu: 100m, memory: 512Mi}
  cloudstack:
    networks: [nodes]
  join:
    distribution: kubeadm
    endpoint: 10.0.0.2:6443
    perMachineToken: true
    cloudControllerManager: true
nodeGroups:
  - name: general
    maxSize: 20
    machineType: Medium Instance
    labels: {pool: general}
  - name: database
    maxSize: 3
    machineType: Large Instance
    labels: {pool: database}
    taints: [{key: pool, value: database, effect: NoSchedule}]
    resources: {hugepages-2Mi: 1Gi}
    # This adds to the `join` under `defaults`.
    join:
      files:
        - path: /etc/sysctl.d/90-database.conf
          content: |
            vm.max_map_count = 262144
      preCommands:
        - sysctl --system
