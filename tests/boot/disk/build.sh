#!/usr/bin/env bash
# Builds a node's image into a folder: a kernel, an initrd, a root disk, and the programs of two pods.
set -euo pipefail
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
out=$1
root=$out/root

packages=(
  busybox-static ca-certificates cloud-init conntrack containerd containernetworking-plugins curl dbus ethtool
  iproute2 iptables kmod linux-image-cloud-amd64 netplan.io runc systemd-resolved systemd-sysv udev
)
mkdir -p "$out"
mmdebstrap --quiet --mode=root --variant=minbase --include="${packages[*]}" trixie "$root"

put() {
  install -D --mode="${2:-644}" /dev/stdin "$root$1"
}

for program in kubeadm kubelet; do
  put "/usr/bin/$program" 755 < "$(command -v "$program")"
done
put /etc/systemd/system/kubelet.service << 'UNIT'
[Unit]
After=containerd.service network-online.target import-images.service
Wants=network-online.target
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=5
[Install]
WantedBy=multi-user.target
UNIT
put /etc/containerd/config.toml << 'TOML'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
TOML
put /etc/cni/net.d/10-bridge.conflist << 'JSON'
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}
]}
JSON
put /usr/local/bin/pod-network 755 < "$here/pod-network.sh"
put /etc/systemd/system/pod-network.service << 'UNIT'
[Service]
ExecStart=/usr/local/bin/pod-network
Restart=on-failure
RestartSec=2
[Install]
WantedBy=multi-user.target
UNIT
# No registry can be reached, so container images come on the disk with the user data.
put /etc/systemd/system/import-images.service << 'UNIT'
[Unit]
After=containerd.service
Requires=containerd.service
[Service]
Type=oneshot
ExecStart=mount -o ro LABEL=cidata /mnt
ExecStart=find /mnt -name *.tar -exec ctr -n k8s.io images import {} \;
[Install]
WantedBy=multi-user.target
UNIT
printf '%s\n' overlay br_netfilter | put /etc/modules-load.d/kubernetes.conf
echo 'net.ipv4.ip_forward = 1' | put /etc/sysctl.d/kubernetes.conf

# cloud-init probes no metadata address, and waits for no interface but the first.
put /etc/cloud/cloud.cfg.d/90-boot-suite.cfg << 'YAML'
datasource_list: [NoCloud]
network: {config: disabled}
cloud_config_modules: [runcmd]
cloud_init_modules: [seed_random, bootcmd, write_files, set_hostname]
YAML
put /etc/systemd/network/10-dhcp.network << 'UNIT'
[Match]
Driver=virtio_net
[Network]
DHCP=ipv4
IPv6AcceptRA=no
UNIT
put /etc/systemd/system/systemd-networkd-wait-online.service.d/any.conf << 'UNIT'
[Service]
ExecStart=
ExecStart=/usr/lib/systemd/systemd-networkd-wait-online --any --ipv4
UNIT
printf '[Manager]\nDefaultTimeoutStartSec=15min\nDefaultDeviceTimeoutSec=15min\n' |
  put /etc/systemd/system.conf.d/slow.conf

# The tests' way in: each line on the second serial port is run, and its output comes back.
put /usr/local/bin/serial-shell 755 < "$here/serial-shell.sh"
put /etc/systemd/system/serial-shell.service << 'UNIT'
[Service]
ExecStart=/usr/local/bin/serial-shell
Restart=always
[Install]
WantedBy=multi-user.target
UNIT

systemctl --root="$root" --quiet enable import-images pod-network serial-shell systemd-networkd
systemctl --root="$root" --quiet mask apt-daily.timer apt-daily-upgrade.timer modprobe@.service serial-getty@.service
ln -sf /run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
rm -f "$root"/etc/apt/apt.conf.d/*prox* "$root/etc/hostname"
: > "$root/etc/machine-id"

cp "$root"/boot/vmlinuz-* "$out/kernel"
cp "$root"/boot/initrd.img-* "$out/initrd"
cp "$root/usr/bin/busybox" "$out/busybox"
# The size of a cx23's disk. The file is sparse.
mke2fs -q -t ext4 -d "$root" "$out/disk" 39062500k
rm -rf "$root"
echo 'int pause(void); int main(void) { return pause(); }' | cc -static -x c -o "$out/pause" -
