{{/* Each of these takes a dict of `root` (the chart's context) and `part` ("server" or "agent"). */}}

{{- define "rehome.name" -}}
{{ .root.Release.Name }}-{{ .part }}
{{- end }}

{{- define "rehome.selector" -}}
app.kubernetes.io/name: rehome
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .part }}
{{- end }}

{{- define "rehome.metadata" -}}
name: {{ include "rehome.name" . }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "rehome.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{/*
A Deployment with its ServiceAccount and its budget. It also takes:
  args       the command's words
  env        variables, each a string or a valueFrom
  secrets    by folder under /etc/rehome: the Secret to mount, and the variables that name its files
  container  further fields of the container
*/}}
{{- define "rehome.workload" -}}
{{- $own := get .root.Values .part }}
{{- $image := .root.Values.image }}
{{- $env := deepCopy .env }}
{{- $mounted := dict }}
{{- range $folder, $secret := .secrets }}
  {{- if $secret.name }}
    {{- $_ := set $mounted $folder $secret.name }}
    {{- range $variable, $key := $secret.files }}
      {{- $_ := set $env $variable (printf "/etc/rehome/%s/%s" $folder $key) }}
    {{- end }}
  {{- end }}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rehome.metadata" . | nindent 2 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "rehome.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "rehome.selector" . | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rehome.metadata" . | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels:
      {{- include "rehome.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rehome.selector" . | nindent 8 }}
      annotations: {{ toJson $own.podAnnotations }}
    spec:
      serviceAccountName: {{ include "rehome.name" . }}
      automountServiceAccountToken: {{ eq .part "agent" }}
      # A Service's variables would start with REHOME_, as settings do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      imagePullSecrets: {{ toJson $image.pullSecrets }}
      priorityClassName: {{ $own.priorityClassName | quote }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "rehome.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ .part }}
          image: "{{ required "image.repository is required" $image.repository }}:{{ $image.tag | default .root.Chart.AppVersion }}"
          imagePullPolicy: {{ $image.pullPolicy }}
          args: {{ toJson .args }}
          env:
            {{- range $name, $value := mergeOverwrite $env $own.env }}
            - name: {{ $name | quote }}
              {{- if kindIs "map" $value }}
              valueFrom: {{ toJson $value }}
              {{- else if kindIs "string" $value }}
              value: {{ $value | quote }}
              {{- else }}
              value: {{ toJson $value | quote }}
              {{- end }}
            {{- end }}
          resources: {{ toJson $own.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Whole folders, as only those follow a change to the Secret.
          volumeMounts:
            {{- range $folder, $_ := $mounted }}
            - {name: {{ $folder }}, mountPath: /etc/rehome/{{ $folder }}, readOnly: true}
            {{- end }}
          {{- with .container }}
          {{- toYaml . | nindent 10 }}
          {{- end }}
      volumes:
        {{- range $folder, $name := $mounted }}
        - {name: {{ $folder }}, secret: {secretName: {{ $name | quote }}}}
        {{- end }}
{{- end }}
