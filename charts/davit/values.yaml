# For an umbrella chart's `condition`. The chart itself does not read it.
enabled: true

# davit's config file, unchanged: as a map here, or as text with `--set-file config=davit.yaml`.
# It is stored in a ConfigMap, so keep tokens in files from the Secrets below. Required.
# In a map, quote text that looks like a number or a boolean, such as "8", "1.10" or "true".
config:
#  version: 1
#  cluster: prod
#  clouds:
#    main:
#      hetzner: {tokenFile: HCLOUD_TOKEN}
#  nodeGroups:
#    - name: general
#      maxSize: 20
#      requirements: {minCpu: 2, maxCpu: 16}
#      location: [fsn1, nbg1]
#      image: ubuntu-24.04
#      userDataFile: join.yaml

credentials:
  # A Secret whose keys appear as files beside the config. HCLOUD_TOKEN is also a variable.
  existingSecret: ""
  # More Secrets whose keys appear there, such as one with user data.
  extraSecrets: []

# Pods to run. The autoscaler's leader election picks the one that acts; davit alone runs as one.
replicas: 1

image:
  # Where you pushed davit's image.
  repository: davit
  # Empty means the chart's appVersion.
  tag: ""
  # Pins the image, as sha256:<hex>.
  digest: ""
  pullPolicy: IfNotPresent

# For both images, as [{name: <Secret>}].
imagePullSecrets: []

log:
  # text or json.
  format: text
  # error, warn, info, debug or trace.
  level: info

# For davit's container.
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 256Mi}

# More variables for davit's container, such as HTTPS_PROXY.
extraEnv: []
envFrom: []
# More volumes for the pod.
extraVolumes: []
# More mounts for davit's container.
extraVolumeMounts: []
extraContainers: []
# More manifests, as maps or as text. They are templates.
extraObjects: []

# Laid over the probes of davit's container.
livenessProbe: {}
readinessProbe: {}
startupProbe: {}
# Empty means a rolling update where leader election makes that safe, and else Recreate.
updateStrategy: {}

headroom:
  # Placeholder pods that keep room free, by the name of a group. They select the group's labels,
  # unless you add a nodeSelector, and tolerate its taints.
  groups: {}
  #  general: {replicas: 2, requests: {cpu: 1, memory: 2Gi}}
  image:
    repository: registry.k8s.io/pause
    # Empty means 3.10.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent

autoscaler:
  # Run the upstream cluster-autoscaler in davit's pod. With false, davit runs alone behind a
  # Service with mutual TLS, and the release's notes give the values for the official chart.
  enabled: true
  image:
    repository: registry.k8s.io/autoscaling/cluster-autoscaler
    # Empty follows the cluster's minor version. Flags follow a tag such as v1.34.5.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  # Spread new nodes over the locations of one machine type, in place of filling the first. davit
  # then leaves the choice of sizes to least-waste.
  balance: false
  # Have davit keep its ranking in the priority expander's ConfigMap. False lets you bring your own.
  priorityConfigMap: true
  # The leader election's Lease. Autoscalers that share it and a namespace never act at once.
  leaseName: cluster-autoscaler
  # Flags without their dashes, such as {scale-down-unneeded-time: 5m}. They replace the chart's
  # flag of that name, but add to its startup-taint. A list repeats the flag, as do name_1
  # and name_2, and an empty list removes it.
  extraArgs: {}
  extraEnv: []
  envFrom: []
  livenessProbe: {}
  readinessProbe: {}
  startupProbe: {}
  # Mounts of `extraVolumes`.
  extraVolumeMounts: []
  # Its memory grows with the number of pods in the cluster, so it has no limit.
  resources:
    requests: {cpu: 100m, memory: 300Mi}

# Certificates for davit alone. With neither source, davit's pod makes them when it first starts and
# keeps them in two Secrets.
tls:
  # Have cert-manager issue them, from a CA that serves only this release.
  certManager: false
  # Or a Secret with davit's tls.crt and tls.key, and the ca.crt that clients must chain to.
  existingSecret: ""
  # With it, the autoscaler's Secret with the same three keys.
  existingClientSecret: ""
  # Lifetime of new certificates. It is long because the autoscaler reads its own only at start.
  validityDays: 3650

networkPolicy:
  # Limit what may connect to the pod.
  enabled: true
  # Who may call davit alone. The default is the official chart's pod in this namespace.
  grpcFrom:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: externalgrpc-cluster-autoscaler
  # Who may read the metrics and the status page. Empty means anyone.
  httpFrom: []
  # Rules for outgoing traffic, which is otherwise left alone. The pod needs DNS, the API server and
  # the clouds. In a namespace that denies all, [{}] allows everything.
  egress: []

monitoring:
  serviceMonitor:
    # Needs the Prometheus operator.
    enabled: false
    interval: 30s
    # Labels that your Prometheus selects by.
    labels: {}
    # Empty means the release's.
    namespace: ""
    relabelings: []
    metricRelabelings: []
  prometheusRule:
    # The alerts in files/alerts.yaml. Needs the ServiceMonitor.
    enabled: false
    labels: {}
    namespace: ""
    # Labels for every alert, and for single ones, such as {DavitDown: {severity: page}}.
    alertLabels: {}
    labelsByAlert: {}
    # Where davit's repository can be read. Each alert's runbook_url is a page below it.
    manualUrl: ""
    # Names of alerts to leave out.
    disabledAlerts: []
  dashboard:
    # files/dashboard.json, in a ConfigMap for Grafana's sidecar.
    enabled: false
    labels: {grafana_dashboard: "1"}
    # The annotation grafana_folder.
    folder: ""

rbac:
  # Grant what the autoscaler and the features in `config` use.
  create: true
  # More cluster-wide rules, for autoscaler features that bring their own resources.
  extraRules: []

serviceAccount:
  create: true
  # Empty means the name of the release's other objects.
  name: ""
  annotations: {}

podDisruptionBudget:
  # Let a drain take only one replica at a time.
  enabled: true

# The pod runs on control plane nodes, which davit never scales, unless nodeSelector or
# affinity.nodeAffinity names others. Replicas prefer different nodes unless
# affinity.podAntiAffinity is set.
nodeSelector: {}
affinity: {}
# true keeps the pod on control plane nodes beside those, and false never puts it there.
pinToControlPlane: auto
# Those without a labelSelector select the release's pods.
topologySpreadConstraints: []
# Added to the tolerations for control plane nodes.
tolerations: []
priorityClassName: system-cluster-critical

# Use the node's network. Pod Security's "baseline" and "restricted" levels forbid this.
hostNetwork: false
# Default is the node's resolver, which works before there are workers to run the cluster's DNS.
dnsPolicy: Default
dnsConfig: {}
hostAliases: []
# Where the ports that leave the pod listen. An IPv6 cluster needs "::".
bindAddress: 0.0.0.0

# For every object and pod.
commonLabels: {}
commonAnnotations: {}
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# For both containers.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# Replaces the name of the release's objects.
fullnameOverride: ""
# Replaces "davit" in that name and in the label app.kubernetes.io/name, which cannot change later.
nameOverride: ""
# Replaces the release's namespace.
namespaceOverride: ""
