{{- $embedded := .Values.embedded }}
{{- if and .Values.issuerRef (or $embedded.nodes (include "rdmad.etcdTls" .)) }}
{{- range $index, $node := $embedded.nodes | default (list "") }}
{{- $name := list $.Release.Name $node | compact | join "-" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  labels: {{- include "rdmad.labels" $ | nindent 4 }}
spec:
  secretName: {{ $name }}-tls
  issuerRef: {{ toJson $.Values.issuerRef }}
  commonName: {{ $node | default $name | quote }}
  subject:
    organizationalUnits: [rdmad-node]
  {{- if and $node (eq $index 0) }}
  {{ regexMatch "^[0-9.]+$|:" $embedded.address | ternary "ipAddresses" "dnsNames" }}: [{{ quote $embedded.address }}]
  {{- end }}
  usages: [digital signature, client auth, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
{{- end }}
{{- end }}
