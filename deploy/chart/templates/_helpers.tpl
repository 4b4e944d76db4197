{{/* Each of these takes (list $ ROLE). */}}

{{- define "stillskip.name" -}}
{{ printf "%s-%s" ((first .).Release.Name | trunc 40) (last .) }}
{{- end }}

{{- define "stillskip.labels" -}}
app.kubernetes.io/name: stillskip
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "stillskip.env" -}}
{{- $values := (first .).Values }}
{{- $own := dict "redis" $values.redis "fleet" $values.fleet }}
{{- $_ := set $own "fleet_key_file" "/run/stillskip/fleet-key" }}
{{- $_ := set $own "http_token_file" "/run/stillskip/http-token" }}
{{- with $values.redisPasswordKey }}{{ $_ := set $own "redis_password_file" (print "/run/stillskip/" .) }}{{ end }}
{{- with ($values.archive.claim | empty | ternary $values.archive.url "/archive") }}{{ $_ := set $own "archive" . }}{{ end }}
{{- $role := get $values (last .) | default dict }}
{{- $device := dict "device" ($role.gpus | empty | ternary "auto" "cuda") }}
{{- range $key, $value := merge $own $values.settings $device }}
- name: STILLSKIP_{{ upper $key }}
  {{- /* Kubernetes reads $$ as $, and $(NAME) as a variable. */}}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | replace "$" "$$" | quote }}
{{- end }}
{{- with $values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "stillskip.podSecurity" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with (first .).Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "stillskip.container" -}}
name: {{ last . }}
image: {{ (first .).Values.image | quote }}
env: {{- include "stillskip.env" . | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "stillskip.pod" -}}
{{- $values := (first .).Values }}
{{- $role := last . }}
{{- $own := get $values $role }}
{{- $resources := deepCopy $own.resources }}
{{- if $own.gpus }}{{ $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" $own.gpus)) }}{{ end }}
{{- $commands := dict "daemon" (list "run" "--capacity" (toString $own.capacity)) "worker" (list "watch" "--json") }}
{{- $commands = merge $commands (dict "archiver" (list "archive" "--json") "console" (list "serve")) }}
metadata:
  labels: {{- include "stillskip.labels" . | nindent 4 }}
spec:
  {{- include "stillskip.podSecurity" . | nindent 2 }}
  terminationGracePeriodSeconds: 20
  {{- if and $own.gpus $values.gpuRuntimeClassName }}
  runtimeClassName: {{ quote $values.gpuRuntimeClassName }}
  {{- end }}
  {{- if $own.hostNetwork }}
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  nodeSelector: {{ toJson $own.nodeSelector }}
  tolerations: {{ toJson $own.tolerations }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "stillskip.labels" . | nindent 10 }}
  containers:
    - {{ include "stillskip.container" . | indent 6 | trim }}
      args: {{ concat (get $commands $role) (list "--http" "0.0.0.0:8787") | toJson }}
      ports: [{ name: http, containerPort: 8787 }]
      resources: {{ toJson $resources }}
      startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2, failureThreshold: 300 }
      livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5, failureThreshold: 6 }
      # One camera that has failed must not hold up a rollout.
      readinessProbe: { httpGet: { path: "/readyz?cameras=ignore", port: http }, periodSeconds: 5, timeoutSeconds: 5 }
      volumeMounts:
        - { name: secret, mountPath: /run/stillskip, readOnly: true }
        - { name: state, mountPath: /state }
        - { name: models, mountPath: /models }
        - { name: tmp, mountPath: /tmp }
        - { name: shm, mountPath: /dev/shm }
        {{- if and $values.archive.claim (ne $role "daemon") }}
        - { name: archive, mountPath: /archive }
        {{- end }}
  volumes:
    - { name: secret, secret: { secretName: {{ $values.secret | quote }}, defaultMode: 288 } }
    - { name: tmp, emptyDir: {} }
    - { name: shm, emptyDir: { medium: Memory, sizeLimit: {{ $own.sharedMemory }} } }
    {{- if $values.modelsClaim }}
    - { name: models, persistentVolumeClaim: { claimName: {{ $values.modelsClaim | quote }} } }
    {{- else }}
    - { name: models, emptyDir: {} }
    {{- end }}
    {{- if ne $role "daemon" }}
    - { name: state, emptyDir: {} }
    {{- with $values.archive.claim }}
    - { name: archive, persistentVolumeClaim: { claimName: {{ quote . }} } }
    {{- end }}
    {{- end }}
{{- end }}
