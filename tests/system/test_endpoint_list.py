"""rdmactl endpoint list and show, and the names that top takes from them."""

import os
from pathlib import Path

import pytest

from api import collect
from harness import failed, wait_until

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only


def test_an_endpoint_has_its_name_owner_process_peers_and_traffic(start_daemon):
    daemon = start_daemon()
    receiver = daemon.spawn("recv", "shop/cache").wait_for_stderr("ready")
    daemon.join("shop/other", "--address", "127.0.0.9,qpn=5")
    daemon.ok("send", "shop/cache", stdin=b"hello")
    listed, = (each for each in daemon.json("endpoint", "list")["endpoints"]
               if each["path"] == "shop/cache")
    assert (listed["owner"], listed["pid"], listed["process"]) == (
        f"uid {os.getuid()}", receiver.popen.pid, "rdmactl")
    assert (listed["service"], listed["received"], listed["bytes_received"]) == ("messages", 1, 5)
    wait_until(lambda: daemon.json("endpoint", "show", "shop/cache")["peer_count"] == 2, "a peer")
    for name in "shop/cache", f"handle={listed['handle']}":
        assert {peer["name"] for peer in daemon.json("endpoint", "show", name)["peers"]} == {
            "cache", "other"}
    failed(daemon.run("endpoint", "show", "shop/none"), "shop/none", "endpoint list")


def test_one_with_no_name_is_called_after_its_process(start_daemon, new_session):
    daemon, command = start_daemon(), Path("/proc/self/comm")
    before = command.read_bytes().strip()
    command.write_bytes(b"odd\xff\x1b[2J")
    try:
        session = new_session(daemon)
    finally:
        command.write_bytes(before)
    for _ in range(2):
        session.client.open_endpoint("shop")
    names = {each["name"] for each in daemon.json("top", "-c", 1, "-i", 0.05)["endpoints"]}
    assert names == {f"shop (odd??[2J, pid {os.getpid()})",
                     f"(rdmad, pid {daemon.process.popen.pid})"}
    failed(daemon.run("endpoint", "show", "shop"), "2 endpoints", "handle=")


def test_a_client_lists_only_its_own_page_by_page(new_client):
    one, other = new_client(), new_client()
    other.open_endpoint()
    handles = [one.open_endpoint().handle for _ in range(3)]
    listed = collect(one.endpoints.ListEndpoints, "endpoints", page_size=2)
    assert [each.handle for each in listed] == handles
