"""Dead nodes, on a directory server over TLS and on etcd."""

import pytest

from harness import wait_until
from test_dead_nodes import absences, kill_and_await_lapse

pytest_plugins = ["cluster_fixtures"]
pytestmark = pytest.mark.host_only


def test_a_daemon_that_saw_no_death_names_the_dead(cluster):
    cluster.start_all()
    victim, witness = cluster["sender"], cluster["receiver"]
    wait_until(lambda: set(witness.members("nodes")) == set(cluster.nodes), "every node")
    cluster["bystander"].stop()
    kill_and_await_lapse(victim, witness)
    witness.stop()
    latecomer = cluster.start("spare")
    assert absences(latecomer) == {"sender": "vanished"}

    victim.start()
    assert absences(latecomer) == {}
    kill_and_await_lapse(victim, latecomer)
    assert latecomer.json("node", "forget", "sender") == {"forgotten": ["sender"]}
    assert absences(latecomer) == {}
