{{- define "rehome.agent" -}}
{{- $own := "" }}
{{- with .Values.server }}
  {{- if .enabled }}
    {{- $own = printf "%s://%s-server.%s.svc:%v" (ternary "http" "https" (empty .tlsSecret)) $.Release.Name $.Release.Namespace .service.port }}
  {{- end }}
{{- end }}
{{- with .Values.agent -}}
part: agent
args: [agent, --cluster, {{ required "agent.cluster is required" .cluster | quote }}]
env:
  REHOME_SERVER: {{ required "agent.server is required in a release with no server" (.server | default $own) | quote }}
secrets:
  token:
    name: {{ .tokenSecret | quote }}
    files: {REHOME_TOKEN_FILE: token}
  certificate:
    name: {{ .certificateSecret | quote }}
    files: {REHOME_CLIENT_CERT: tls.crt, REHOME_CLIENT_KEY: tls.key}
  server-ca:
    name: {{ .serverCaSecret | quote }}
    files: {REHOME_SERVER_CA: ca.crt}
{{- end }}
{{- end }}

{{- if .Values.agent.enabled }}
{{- if not (or .Values.agent.tokenSecret .Values.agent.certificateSecret) }}
  {{- fail "agent.tokenSecret or agent.certificateSecret is required" }}
{{- end }}
{{- $agent := set (include "rehome.agent" . | fromYaml) "root" . }}
{{ include "rehome.workload" $agent }}

{{- /* The rules are those of the plain manifest. */}}
{{- range .Files.Get "agent-rbac.yaml" | splitList "\n---\n" }}
{{- $role := fromYaml . }}
{{- $feature := trimPrefix "rehome-agent" $role.metadata.name }}
{{- if and (eq $role.kind "ClusterRole") (or (empty $feature) (get $.Values.agent.roles (trimPrefix "-" $feature))) }}
{{- $name := printf "%s:%s%s" $.Release.Namespace (include "rehome.name" $agent) $feature }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
rules:
  {{- toYaml $role.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "rehome.name" $agent }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
