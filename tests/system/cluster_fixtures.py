"""Fixtures of the cluster tests. Name this module in pytest_plugins.

Tests share the network and etcd. Each has daemons, certificates and a key prefix of its own.
"""

import contextlib

import pytest

from authority import Authority
from cluster import Cluster, Workload
from etcd_cluster import EtcdCluster
from network import Network


@pytest.fixture(scope="session")
def cluster_network():
    with contextlib.closing(Network(len(Cluster.HOSTS))) as network:
        yield network


@pytest.fixture(scope="session")
def shared_etcd_cluster(cluster_network, tmp_path_factory):
    with contextlib.closing(EtcdCluster(cluster_network.hosts[0],
                                        tmp_path_factory.mktemp("etcd"))) as etcd:
        yield etcd


@pytest.fixture
def new_cluster(cluster_network, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(
            Cluster(cluster_network, Authority(tmp_path / "authority"), tmp_path, **options)))


@pytest.fixture(params=["embedded", "etcd"])
def cluster(request, new_cluster):
    """With no daemon started yet."""
    if request.param == "embedded":
        return new_cluster()
    etcd = request.getfixturevalue("shared_etcd_cluster")
    etcd.start()
    return new_cluster(etcd=etcd)


@pytest.fixture
def start_workload(new_cluster):
    """Starts the daemons that a cluster lacks, and returns a Workload that has settled."""
    def start(cluster, **options):
        cluster.start_all(**options)
        workload = stack.enter_context(contextlib.closing(Workload(cluster)))
        workload.stream.assert_flows()
        workload.assert_converges()
        return workload

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def workload(cluster, start_workload):
    return start_workload(cluster)
