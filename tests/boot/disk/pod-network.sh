#!/bin/bash
# Runs in a guest, and stands for a CNI. Each private address has a range of pod addresses, and the
# gateway routes between them and to the cluster's resolver.
set -euo pipefail

until [[ $(ip -4 -o address) =~ inet\ 10\.0\.0\.([0-9]+)/ ]]; do
  sleep 1
done
sed -i "s/10\.244\.[0-9]*\.0/10.244.${BASH_REMATCH[1]}.0/" /etc/cni/net.d/10-bridge.conflist
ip route replace 10.244.0.0/16 via 10.0.0.1
ip route replace 10.96.0.10 via 10.0.0.1
