{{- $embedded := .Values.embedded }}
{{- if and $embedded.nodes .Values.etcd.urls }}
{{- fail "give etcd.urls or embedded.nodes, not both" }}
{{- end }}
{{- /*
An embedded directory knows a node by its certificate. The pods of one DaemonSet all mount the same
Secret, and cert-manager's CSI driver cannot name the node, so there each node has its own DaemonSet.
*/}}
{{- range $index, $node := $embedded.nodes | default (list "") }}
{{- with $ }}
{{- $name := list .Release.Name $node | compact | join "-" }}
{{- $tls := or $node (include "rdmad.etcdTls" .) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  labels: {{- include "rdmad.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: &labels
      {{- include "rdmad.labels" . | nindent 6 }}
      rdmad/set: {{ sha256sum $name | trunc 16 | quote }}
  updateStrategy:
    rollingUpdate:
      maxSurge: {{ ternary 1 0 .Values.handOver }}
      maxUnavailable: {{ ternary 0 1 .Values.handOver }}
  template:
    metadata:
      labels: *labels
      annotations:
        checksum/config: {{ sha256sum .Values.config | quote }}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if $node }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchFields: [{key: metadata.name, operator: In, values: [{{ quote $node }}]}]
      {{- end }}
      securityContext:
        supplementalGroups: [{{ int64 .Values.clients.group }}]
      containers:
        # It declares no ports: they would become host ports, and keep a successor off the node.
        - name: rdmad
          image: {{ required "set image to one built from deploy/Containerfile" .Values.image | quote }}
          args:
            - --node=$(NODE_NAME)
            - --config=/etc/rdmad/rdmad.toml
            - --metrics=[$(HOST_IP)]:{{ .Values.metrics.port }}
            - --client-dir=/run/rdmad-clients
            - --client-group={{ int64 .Values.clients.group }}
            - --client-mode={{ .Values.clients.mode }}
            {{- range .Values.devices }}
            - {{ print "--device=" . | quote }}
            {{- end }}
            {{- if $node }}
            - --tls-dir=/etc/rdmad-tls
            {{- $address := required "set embedded.address to the first node's" $embedded.address }}
            {{- if eq $index 0 }}
            - --listen=[$(HOST_IP)]:{{ $embedded.port }}
            {{- else }}
            - --directory={{ contains ":" $address | ternary (printf "[%s]" $address) $address }}:{{ $embedded.port }}
            {{- end }}
            {{- else if .Values.etcd.urls }}
            - --directory=etcd:{{ join "," .Values.etcd.urls }}
            - --etcd-prefix={{ .Values.etcd.prefix }}
            {{- if $tls }}
            - --etcd-tls-dir=/etc/rdmad-tls
            {{- end }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          # /readyz would not do: the predecessor answers it until the hand-over.
          readinessProbe:
            exec: {command: [rdmad-pod, ready]}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: {{ .Values.metrics.port }}}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            # Only root keeps a capability, and IPC_LOCK lifts the memlock limit.
            runAsUser: 0
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
            privileged: {{ .Values.privileged }}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: run, mountPath: /run/rdmad}
            - {name: clients, mountPath: /run/rdmad-clients}
            - {name: config, mountPath: /etc/rdmad, readOnly: true}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/rdmad-tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: run, hostPath: {path: /run/rdmad, type: DirectoryOrCreate}}
        - {name: clients, hostPath: {path: {{ quote .Values.clients.hostPath }}, type: DirectoryOrCreate}}
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        {{- if $tls }}
        - {name: tls, secret: {secretName: {{ $name }}-tls, defaultMode: 256}} # 0400
        {{- end }}
{{- end }}
{{- end }}
