{{- $roles := list "daemon" "worker" "console" }}
{{- if or .Values.archive.url .Values.archive.claim }}{{ $roles = append $roles "archiver" }}{{ end }}
{{- range $role := $roles }}
{{- $this := list $ $role }}
{{- $own := get $.Values $role }}
{{- if ne $role "daemon" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "stillskip.name" $this }}
  labels: {{- include "stillskip.labels" $this | nindent 4 }}
spec:
  {{- if not (dig "autoscaling" "enabled" false $own) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  {{- if $own.gpus }}
  # A new pod could not start before an old one has given up its card.
  strategy: { type: RollingUpdate, rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } }
  {{- end }}
  selector:
    matchLabels: {{- include "stillskip.labels" $this | nindent 6 }}
  template: {{- include "stillskip.pod" $this | nindent 4 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "stillskip.name" $this }}
  labels: {{- include "stillskip.labels" $this | nindent 4 }}
spec:
  {{- if ne $role "console" }}
  clusterIP: None # for Prometheus to find each pod
  {{- end }}
  selector: {{- include "stillskip.labels" $this | nindent 4 }}
  ports: [{ name: http, port: 8787, targetPort: http }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "stillskip.name" $this }}
  labels: {{- include "stillskip.labels" $this | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "stillskip.labels" $this | nindent 6 }}
{{- end }}
