{{- if .Values.worker.autoscaling.enabled }}
{{- $this := list $ "worker" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "stillskip.name" $this }}
  labels: {{- include "stillskip.labels" $this | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "stillskip.name" $this }} }
  minReplicas: {{ .Values.worker.replicas }}
  maxReplicas: {{ .Values.worker.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: { name: stillskip_watch_lag_seconds }
        target: { type: AverageValue, averageValue: {{ .Values.worker.autoscaling.lagSeconds | quote }} }
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies: [{ type: Pods, value: 1, periodSeconds: 600 }]
{{- end }}
