apiVersion: v2
name: rdmad
description: The RDMA daemon on every node, upgraded by hand-over
version: 0.2.0
# DaemonSets can surge from this release.
kubeVersion: ">=1.22.0-0"
