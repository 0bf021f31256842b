image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

server:
  enabled: true
  replicas: 2
  # Required: a Secret whose key `url` is a postgres:// URL.
  databaseSecret: ""
  # Required: a Secret whose key `access.yaml` lists the callers.
  accessSecret: ""
  # Required unless allowPlaintext is set: a Secret with the keys `tls.crt` and `tls.key`.
  tlsSecret: ""
  # For a mesh that encrypts.
  allowPlaintext: false
  # For mutual TLS: a Secret whose key `ca.crt` signs callers' certificates.
  clientCaSecret: ""
  service:
    type: ClusterIP
    port: 50051
    annotations: {}
  # Any other setting, such as REHOME_KEEP_PLANS: 2160h.
  env:
    REHOME_LOG_FORMAT: json
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

agent:
  enabled: false
  # One works and the others stand by, so a plan goes on when it evicts the agent itself.
  replicas: 2
  # Required: this cluster's name on the server.
  cluster: ""
  # Default: this release's server.
  server: ""
  # One of these two is required: a Secret whose key `token` is a bearer token, or one with `tls.crt` and `tls.key`.
  tokenSecret: ""
  certificateSecret: ""
  # A Secret whose key `ca.crt` signed the server's certificate. Default: the public authorities.
  serverCaSecret: ""
  # The roles of agent-rbac.yaml that reach beyond evicting and cordoning.
  roles:
    delete: false
    scale: false
    surge: false
  env:
    REHOME_LOG_FORMAT: json
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
