apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-metrics
  labels: {{- include "rdmad.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "rdmad.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}}
{{- if .Values.metrics.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "rdmad.labels" . | nindent 4 }}
spec:
  # The alert rules expect the job "rdmad".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "rdmad.labels" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
