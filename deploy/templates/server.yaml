{{- define "rehome.server" -}}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .tlsSecret) -}}
part: server
args: [serve]
env:
  REHOME_LISTEN: "0.0.0.0:50051"
  REHOME_ALLOW_PLAINTEXT: {{ .allowPlaintext }}
  REHOME_DATABASE:
    secretKeyRef: {name: {{ required "server.databaseSecret is required" .databaseSecret | quote }}, key: url}
secrets:
  access:
    name: {{ required "server.accessSecret is required" .accessSecret | quote }}
    files: {REHOME_ACCESS: access.yaml}
  tls:
    name: {{ .tlsSecret | quote }}
    files: {REHOME_TLS_CERT: tls.crt, REHOME_TLS_KEY: tls.key}
  client-ca:
    name: {{ .clientCaSecret | quote }}
    files: {REHOME_CLIENT_CA: ca.crt}
container:
  ports: [{name: grpc, containerPort: 50051}]
  # The port opens once the schema is up to date.
  startupProbe:
    httpGet: {path: /healthz, port: grpc, scheme: {{ $scheme }}}
    periodSeconds: 2
    failureThreshold: 300
  livenessProbe:
    httpGet: {path: /healthz, port: grpc, scheme: {{ $scheme }}}
    timeoutSeconds: 5
  readinessProbe:
    httpGet: {path: /readyz, port: grpc, scheme: {{ $scheme }}}
    periodSeconds: 2
    timeoutSeconds: 2
  # Gives the Service time to stop sending new connections.
  lifecycle:
    preStop: {sleep: {seconds: 5}}
{{- end }}

{{- with .Values.server }}
{{- if .enabled }}
{{- if not (or .tlsSecret .allowPlaintext) }}
  {{- fail "server.tlsSecret is required, unless server.allowPlaintext is set" }}
{{- end }}
{{- $server := set (include "rehome.server" . | fromYaml) "root" $ }}
{{ include "rehome.workload" $server }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "rehome.metadata" $server | nindent 2 }}
  annotations: {{ toJson .service.annotations }}
spec:
  type: {{ .service.type }}
  selector:
    {{- include "rehome.selector" $server | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .service.port }}
      targetPort: grpc
      appProtocol: {{ ternary "kubernetes.io/h2c" "https" (empty .tlsSecret) }}
{{- end }}
{{- end }}
