{{- $this := list $ "daemon" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "stillskip.name" $this }}
  labels: {{- include "stillskip.labels" $this | nindent 4 }}
spec:
  replicas: {{ .Values.daemon.replicas }}
  serviceName: {{ include "stillskip.name" $this }}
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "stillskip.labels" $this | nindent 6 }}
  template: {{- include "stillskip.pod" $this | nindent 4 }}
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.daemon.state.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: { requests: { storage: {{ .Values.daemon.state.size }} } }
