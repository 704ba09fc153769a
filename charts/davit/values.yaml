# The comment directly above a value is its description in docs/reference/chart-values.md.

# For the `condition` of an umbrella chart. This chart does not read the value.
enabled: true

# Required. davit's config file, either as a map or as text from `--set-file config=davit.yaml`. The
# chart stores it in a ConfigMap, so keep tokens in the Secrets under `credentials`. In a map, quote
# text that looks like a number or a boolean, such as `"8"`, `"1.10"` or `"true"`.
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
  # The Secret with the cloud's credentials. Each of its keys appears as a file beside the config. The
  # key `HCLOUD_TOKEN` also becomes an environment variable.
  existingSecret: ""
  # The names of more Secrets whose keys appear beside the config, such as one with user data.
  extraSecrets: []

# The number of pods. The autoscaler's leader election picks the one that acts. With
# `autoscaler.enabled: false`, at most 1.
replicas: 1

image:
  # The repository to which you pushed davit's image.
  repository: davit
  # The image's tag. If empty, the chart's `appVersion`.
  tag: ""
  # Pins the image to a digest, written as `sha256:HEX`.
  digest: ""
  # The image's pull policy.
  pullPolicy: IfNotPresent

# Pull Secrets for all images, written as `[{name: SECRET}]`.
imagePullSecrets: []

log:
  # The format of davit's log: `text` or `json`.
  format: text
  # The least severe level that davit logs: `error`, `warn`, `info`, `debug` or `trace`.
  level: info

# The requests and limits of davit's container.
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 256Mi}

# More environment variables for davit's container, such as `HTTPS_PROXY` or `SSL_CERT_FILE`.
extraEnv: []
# ConfigMaps and Secrets from which davit's container takes environment variables.
envFrom: []
# More volumes for the pod.
extraVolumes: []
# Mounts of `extraVolumes` in davit's container.
extraVolumeMounts: []
# More containers for the pod.
extraContainers: []
# More manifests for the release, as maps or as text. Helm renders them as templates.
extraObjects: []

# Merged over the liveness probe of davit's container.
livenessProbe: {}
# Merged over the readiness probe of davit's container.
readinessProbe: {}
# Adds a startup probe to davit's container. By default it calls the same route as the liveness probe.
startupProbe: {}
# The Deployment's strategy. If empty, `RollingUpdate` when the autoscaler runs in the pod with leader
# election and without `hostNetwork`, and otherwise `Recreate`.
updateStrategy: {}

headroom:
  # Placeholder pods that keep capacity free, by group name. Each entry has `replicas`, `requests` and
  # optionally `nodeSelector`. The pods tolerate the group's taints, and by default select its labels.
  groups: {}
  #  general: {replicas: 2, requests: {cpu: 1, memory: 2Gi}}

  image:
    # The image of the placeholder pods.
    repository: registry.k8s.io/pause
    # The image's tag. If empty, `3.10`.
    tag: ""
    # Pins the image to a digest.
    digest: ""
    # The image's pull policy.
    pullPolicy: IfNotPresent

autoscaler:
  # Runs the upstream cluster-autoscaler in davit's pod. With `false`, davit runs alone behind a Service
  # with mutual TLS, and the release's notes give the values for the official autoscaler chart.
  enabled: true
  image:
    # The autoscaler's image.
    repository: registry.k8s.io/autoscaling/cluster-autoscaler
    # The image's tag. If empty, the release for the cluster's minor version. The chart chooses the
    # autoscaler's flags by the version in a tag such as `v1.34.5`.
    tag: ""
    # Pins the image to a digest.
    digest: ""
    # The image's pull policy.
    pullPolicy: IfNotPresent
  # Has the autoscaler spread new nodes over the locations of one machine type. The `least-waste`
  # expander then chooses the machine sizes in place of davit.
  balance: false
  # Has davit write its ranking to the priority expander's ConfigMap. With `false`, you supply that
  # ConfigMap.
  priorityConfigMap: true
  # The name of the Lease for leader election. Autoscalers that share a Lease never act at the same time.
  leaseName: cluster-autoscaler
  # The autoscaler's flags without their dashes, such as `{scale-down-unneeded-time: 5m}`. Each replaces
  # the chart's flag of that name, except that `startup-taint` adds to it. A list repeats a flag, as do
  # the keys `NAME_1` and `NAME_2`. An empty list removes a flag.
  extraArgs: {}
  # More environment variables for the autoscaler's container.
  extraEnv: []
  # ConfigMaps and Secrets from which the autoscaler's container takes environment variables.
  envFrom: []
  # Merged over the liveness probe of the autoscaler's container.
  livenessProbe: {}
  # Merged over the readiness probe of the autoscaler's container.
  readinessProbe: {}
  # Adds a startup probe to the autoscaler's container.
  startupProbe: {}
  # Mounts of `extraVolumes` in the autoscaler's container.
  extraVolumeMounts: []
  # The requests and limits of the autoscaler's container. It has no memory limit, because its memory
  # grows with the number of pods in the cluster.
  resources:
    requests: {cpu: 100m, memory: 300Mi}

# These apply only with `autoscaler.enabled: false`. With neither certManager nor existingSecret,
# davit's pod creates the certificates when it first starts, and stores them in two Secrets.

tls:
  # Has cert-manager issue the certificates for mutual TLS, from a CA that serves only this release.
  certManager: false
  # A Secret of yours with davit's `tls.crt` and `tls.key`, and the `ca.crt` that signs its clients.
  existingSecret: ""
  # The autoscaler's Secret with the same three keys. Required with `tls.existingSecret`.
  existingClientSecret: ""
  # The lifetime of new certificates. It is long because the autoscaler reads its certificate only
  # when it starts.
  validityDays: 3650

networkPolicy:
  # Creates a NetworkPolicy that limits incoming connections to the pod.
  enabled: true
  # The peers that may call davit's gRPC port when davit runs alone. The default selects the official
  # autoscaler chart's pod in the same namespace.
  grpcFrom:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: externalgrpc-cluster-autoscaler
  # The peers that may read the metrics and the status. If empty, anyone may.
  httpFrom: []
  # Egress rules, for a namespace that denies outgoing traffic. The pod needs DNS, the API server and
  # the clouds, and `[{}]` allows everything. If empty, the policy does not cover egress.
  egress: []

monitoring:
  serviceMonitor:
    # Creates a ServiceMonitor for davit and the autoscaler. Needs the Prometheus operator.
    enabled: false
    # The scrape interval.
    interval: 30s
    # The labels by which your Prometheus selects ServiceMonitors.
    labels: {}
    # The ServiceMonitor's namespace. If empty, the release's.
    namespace: ""
    # Relabelings of the targets. The alerts select by `job` and `namespace`, so keep those two labels.
    relabelings: []
    # Relabelings of the samples.
    metricRelabelings: []
  prometheusRule:
    # Creates a PrometheusRule with davit's alerts. Needs the ServiceMonitor.
    enabled: false
    # The labels by which your Prometheus selects PrometheusRules.
    labels: {}
    # The PrometheusRule's namespace. If empty, the release's.
    namespace: ""
    # Labels to add to every alert.
    alertLabels: {}
    # Labels for single alerts, such as `{DavitDown: {severity: page}}`.
    labelsByAlert: {}
    # The URL at which the files of davit's repository can be read. The chart puts it before each
    # alert's `runbook_url`. A published chart has it set.
    manualUrl: ""
    # The names of alerts to leave out.
    disabledAlerts: []
  dashboard:
    # Creates a ConfigMap with the Grafana dashboard, for Grafana's sidecar.
    enabled: false
    # The labels by which the sidecar finds the ConfigMap.
    labels: {grafana_dashboard: "1"}
    # The value of the ConfigMap's annotation `grafana_folder`.
    folder: ""

rbac:
  # Grants the RBAC permissions that the autoscaler and the features in `config` need.
  create: true
  # More cluster-wide rules, for autoscaler features with resources of their own, such as provisioning
  # requests and capacity buffers.
  extraRules: []

serviceAccount:
  # Creates the pod's ServiceAccount.
  create: true
  # The ServiceAccount's name. If empty, the name of the release's other objects.
  name: ""
  # The ServiceAccount's annotations.
  annotations: {}

podDisruptionBudget:
  # Creates a PodDisruptionBudget that lets a drain evict one replica at a time.
  enabled: true

# The pod's node selector. Under `pinToControlPlane: auto`, it replaces the pin to control plane nodes.
nodeSelector: {}
# The pod's affinity. Under `pinToControlPlane: auto`, a `nodeAffinity` replaces the pin to control plane
# nodes. A `podAntiAffinity` replaces the chart's, which prefers different nodes for the replicas.
affinity: {}
# Whether the pod has to run on a control plane node: `true`, `false` or `auto`. `auto` requires it
# unless you set `nodeSelector` or `affinity.nodeAffinity`.
pinToControlPlane: auto
# The pod's spread constraints. A constraint without a `labelSelector` selects the release's pods.
topologySpreadConstraints: []
# Added to the chart's tolerations for control plane nodes.
tolerations: []
# The pod's PriorityClass.
priorityClassName: system-cluster-critical

# Runs the pod in the node's network. Pod Security's `baseline` and `restricted` levels forbid this.
hostNetwork: false
# The pod's DNS policy. `Default` uses the node's resolver, which works before there are workers to run
# the cluster's DNS.
dnsPolicy: Default
# The pod's DNS settings.
dnsConfig: {}
# Entries for the pod's hosts file.
hostAliases: []
# The address on which davit listens for connections from outside the pod. An IPv6 cluster needs `"::"`.
bindAddress: 0.0.0.0

# Labels for every object and pod.
commonLabels: {}
# Annotations for every object and pod.
commonAnnotations: {}
# Labels for davit's pod.
podLabels: {}
# Annotations for davit's pod.
podAnnotations: {}
# The pod's security context.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# The security context of davit's container and the autoscaler's.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# Replaces the name of the release's objects.
fullnameOverride: ""
# Replaces `davit` in that name and in the label `app.kubernetes.io/name`. It cannot change after the
# first install.
nameOverride: ""
# Replaces the release's namespace.
namespaceOverride: ""
