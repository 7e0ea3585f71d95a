# Built from deploy/Containerfile, as in registry.example/rdmad:0.2.0. Required.
image: ""
imagePullSecrets: []

# False stops each old pod before its successor starts, for a release that cannot take over.
handOver: true

# Values of --device. $(HOST_IP) is the node's address, as in "soft:$(HOST_IP)".
devices: []
# The text of rdmad.toml: group rules, quotas, CPUs and so on.
config: ""

# Choose etcd or embedded. With neither, each node is alone.
etcd:
  urls: []
  prefix: /rdmad/
embedded:
  # The names of all the nodes that run rdmad. The first holds the directory.
  nodes: []
  # The first node's IP address, as Kubernetes has it, or a DNS name for that.
  address: ""
  port: 7471

# The cert-manager issuer, as in {name: rdmad, kind: Issuer}. Without one, make the Secrets yourself.
issuerRef: {}

# The folder on each node that applications mount, and the group and mode of its sockets.
clients:
  hostPath: /run/rdmad-clients
  group: 7471
  mode: "0660"

metrics:
  port: 9471
  # Needs the Prometheus operator.
  serviceMonitor: false

# It lets the daemon open /dev/infiniband. Turn it off for the soft device, or if a device plugin
# provides the adapters through `resources`.
privileged: true
resources: {}
nodeSelector: {}
tolerations: []
priorityClassName: system-node-critical
