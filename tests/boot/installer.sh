#!/bin/sh
# Stands in for the installers of k3s and RKE2, which no package offers. It notes how it was called,
# and installs an agent that notes the first config that it finds.
name=${INSTALL_RKE2_TYPE:+rke2}
name=${name:-k3s}
{
  env | grep ^INSTALL_ | sort
  echo "arguments: $*"
} > /root/installed
config=/etc/rancher/$name/config.yaml.d/50-davit.yaml
cat > "/etc/systemd/system/$name-agent.service" << UNIT
[Service]
ExecStart=sh -c 'until cp -n $config /root/registered; do sleep 0.05; done 2>/dev/null; sleep infinity'
[Install]
WantedBy=multi-user.target
UNIT
systemctl daemon-reload
