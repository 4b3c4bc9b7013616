image:
  # Build it from k8s/Dockerfile, and push it where your nodes can pull it.
  repository: headrace
  # By default, the chart's appVersion. Python UDFs need the variant that has Python.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Settings for schedulers and executors, such as spark.sql.warehouse.dir. Keys belong in `envFrom`.
conf: {}
# The buckets and shared folders that jobs may use. With none, they may use any bucket and no local path.
allowRoots: []
# Run Python UDFs in spite of `allowRoots`, which cannot confine them.
allowUdfs: false
# text or json
logFormat: json

# These four go to schedulers and executors alike.
env: []
envFrom: []
volumes: []
volumeMounts: []

serviceAccount:
  create: true
  # By default, the release's name.
  name: ""
  # For cloud credentials, such as eks.amazonaws.com/role-arn or iam.gke.io/gcp-service-account.
  annotations: {}

token:
  # A Secret with the key `token`. By default, one is generated at install and then kept.
  existingSecret: ""

tls:
  # A Secret with ca.crt, tls.crt and tls.key. By default, they are generated at install and then kept.
  existingSecret: ""
  # Further DNS names and addresses by which clients reach the scheduler.
  extraHosts: []
  extraAddresses: []
  # How long generated certificates last. Their CA lasts 20 years.
  days: 1825
  # Raise it to renew generated certificates under the same CA, and restart the pods.
  generation: 1

scheduler:
  # More than one needs etcd.
  replicas: 1
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 2Gi}
  # Where a scheduler without etcd keeps its jobs.
  persistence:
    enabled: true
    size: 2Gi
    storageClassName: ""
  service:
    type: ClusterIP
    annotations: {}
  extraArgs: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

executor:
  # Unless `autoscaling` is on.
  replicas: 2
  # --cores is the CPU limit, else the request, rounded up. --memory is `memoryPercent` of the memory limit.
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {memory: 4Gi}
  # The rest is a margin, and is where Python workers run.
  memoryPercent: 85
  # How long a stopping executor may stay to finish its tasks and serve its shuffle data.
  drainSeconds: 300
  # For shuffle and spill files.
  scratch:
    size: 100Gi
    # With a class, each pod gets a volume of its own. Otherwise it uses the node's disk.
    storageClassName: ""
  # How many a node drain may stop at once.
  maxUnavailable: 1
  extraArgs: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

autoscaling:
  # none; keda, which asks the schedulers; or hpa, which needs headrace_wanted_cores as an external metric
  mode: none
  # With hpa, at least 1 is kept.
  minReplicas: 0
  maxReplicas: 10
  # How long less work must last before executors go.
  cooldownSeconds: 300
  keda:
    namespace: keda
    pollingSeconds: 5
  hpa:
    # The labels of this release's metric. By default, all in the namespace are summed.
    matchLabels: {}

etcd:
  # none, bundled or external
  mode: none
  bundled:
    image: registry.k8s.io/etcd:3.5.21-0
    # Fixed at install.
    replicas: 3
    size: 4Gi
    storageClassName: ""
    resources:
      requests: {cpu: 100m, memory: 512Mi}
      limits: {memory: 512Mi}
    podLabels: {}
    podAnnotations: {}
    nodeSelector: {}
    tolerations: []
    affinity: {}
    priorityClassName: ""
  external:
    # https://HOST:PORT
    endpoints: []
    # A Secret with etcd's ca.crt and, for a client certificate, tls.crt and tls.key.
    tlsSecret: ""
    user: ""
    # A Secret with the user's password under the key `password`.
    passwordSecret: ""
    # By default, /headrace/NAMESPACE/RELEASE.
    prefix: ""

networkPolicy:
  enabled: true
  # Who may reach the scheduler's ports. By default, the pods of this namespace.
  clients:
    - podSelector: {}
  # Who else may reach its HTTP port, such as Prometheus.
  monitoring: []

# For the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

clusterDomain: cluster.local
# :: on a cluster that has only IPv6.
bindAddress: 0.0.0.0
