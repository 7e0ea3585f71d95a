"""Requests pass between daemons that have only node certificates, with either directory."""

import pytest

pytest_plugins = ["cluster_fixtures"]
pytestmark = pytest.mark.host_only


def test_a_mesh_reaches_every_node(cluster):
    cluster.start_all()
    asker = cluster.clients()[-1]
    nodes = len(cluster.nodes)
    asker.ok("group", "wait", "nodes", "--members", nodes, "--timeout", 25)
    report = asker.json("mesh", "-c", 1)
    assert nodes > 2 and len(report["links"]) == nodes * (nodes - 1)
    assert report["received"] == report["sent"]
    assert [group["name"] for group in asker.json("group", "list")["groups"]] == ["nodes"]
