# A kubeadm cluster on Hetzner Cloud with Flatcar nodes. The image is a snapshot of Flatcar's
# Hetzner image that you have labelled os=flatcar.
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
    machineType: cx33
    location: fsn1
    image: os=flatcar
    labels: {pool: general}
    kubelet:
      # /usr is read-only, and with it the kubelet's default.
      volumePluginDir: /opt/libexec/kubernetes/kubelet-plugins/volume/exec
    hetzner:
      networks: [nodes]
    join:
      distribution: kubeadm
      format: ignition
      endpoint: 10.0.0.2:6443
      perMachineToken: true
      nodeIP: private
      files:
        - path: /etc/sysctl.d/90-kubernetes.conf
          content: |
            net.ipv4.ip_forward = 1
      preCommands:
        # Flatcar gets kubeadm and the kubelet as a system extension.
        - mkdir -p /etc/extensions
        - >-
          curl -fsSL --retry 10 -o /etc/extensions/kubernetes.raw
          https://extensions.flatcar.org/extensions/kubernetes-v1.34.1-x86-64.raw
        - systemd-sysext refresh
        - systemctl daemon-reload
        - systemctl enable --now containerd
