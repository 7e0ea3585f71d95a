{{- define "rdmad.labels" -}}
app.kubernetes.io/name: rdmad
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Not empty if etcd needs a certificate. */}}
{{- define "rdmad.etcdTls" -}}
{{ if contains "https://" (join "," .Values.etcd.urls) }}true{{ end }}
{{- end }}
