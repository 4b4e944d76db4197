{{- if .Values.cameras }}
{{- $this := list $ "apply" }}
apiVersion: v1
kind: Secret # the file may hold passwords
metadata:
  name: {{ include "stillskip.name" $this }}
  labels: {{- include "stillskip.labels" $this | nindent 4 }}
data:
  cameras.toml: {{ b64enc .Values.cameras }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "stillskip.name" $this }}
  labels: {{- include "stillskip.labels" $this | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 4
  template:
    metadata:
      labels: {{- include "stillskip.labels" $this | nindent 8 }}
    spec:
      {{- include "stillskip.podSecurity" $this | nindent 6 }}
      restartPolicy: Never
      containers:
        - {{ include "stillskip.container" $this | indent 10 | trim }}
          args: [apply, /etc/stillskip/cameras.toml]
          volumeMounts:
            - { name: secret, mountPath: /run/stillskip, readOnly: true }
            - { name: cameras, mountPath: /etc/stillskip, readOnly: true }
      volumes:
        - { name: secret, secret: { secretName: {{ .Values.secret | quote }}, defaultMode: 288 } }
        - { name: cameras, secret: { secretName: {{ include "stillskip.name" $this }}, defaultMode: 288 } }
{{- end }}
