"""A user's endpoints that follow one group share one table in the daemon."""

import contextlib

import pytest

import rdmad
from harness import TIMEOUT, Daemon, wait_until


def vector_sizes(client):
    vectors = client.resources.ListAddressVectors(page_size=1000).address_vectors
    return sorted(each.size for each in vectors if each.group)


def test_a_member_counts_once_however_many_endpoints_follow():
    with contextlib.closing(Daemon(flags=["--quota", "vector_entries=20"])) as daemon, \
            rdmad.connect(daemon.run_dir) as client:
        endpoints = [client.open(f"g/e{i}") for i in range(20)]
        for i, endpoint in enumerate(endpoints):
            endpoint.send(f"e{19 - i}", b"%d" % i, TIMEOUT)
        assert [each.recv(TIMEOUT) for each in endpoints] == [
            (b"%d" % i, f"e{i}") for i in reversed(range(20))]
        assert vector_sizes(client) == [20] * 20


def test_a_peer_that_two_endpoints_answer_outlasts_either(local, group):
    first, second = local.open(f"{group}/first"), local.open(f"{group}/second")
    with local.open(group) as nameless:
        for name, server in ("first", first), ("second", second):
            nameless.send(name, b"ask", TIMEOUT)
            asker = server.recv(TIMEOUT).peer
            server.send(asker, b"answer", TIMEOUT)
        first.close()
        second.send(asker, b"again", TIMEOUT)
        assert [nameless.recv(TIMEOUT).data for _ in range(3)] == [b"answer", b"answer", b"again"]


def test_at_the_quota_the_error_names_it_and_a_member_is_reached_once_there_is_room():
    with contextlib.closing(Daemon(flags=["--quota", "vector_entries=2"])) as daemon, \
            rdmad.connect(daemon.run_dir) as client:
        other, first, late = client.open("other/a"), client.open("g/first"), client.open("g/late")
        with pytest.raises(rdmad.ResourceExhaustedError, match="quota of 2 vector_entries"):
            first.send("late", b"", TIMEOUT)
        other.close()
        wait_until(lambda: vector_sizes(client)[-1] == 2, "the table to fill")
        first.send("late", b"at last", TIMEOUT)
        assert late.recv(TIMEOUT).data == b"at last"
