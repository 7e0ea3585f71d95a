apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "rdmad.labels" . | nindent 4 }}
data:
  rdmad.toml: {{ .Values.config | quote }}
