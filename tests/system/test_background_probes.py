"""--probe-peers counts what the fabric loses, and nothing else."""

import contextlib
import http.client
import socket

import pytest

from harness import TIMEOUT, failed, random_loopback, run, wait_until
from metrics import parse, scrape, total
from network import Network

host_only = pytest.mark.host_only


def await_totals(read, **least):
    """Gives the first reading in which each of these metrics has reached its value."""
    def reached():
        reading = read()
        return all(total(reading, name) >= value for name, value in least.items()) and reading
    return wait_until(reached, least)


def test_a_reload_starts_and_stops_the_probes(start_daemon, tmp_path):
    config, address = tmp_path / "rdmad.toml", f"{random_loopback()}:9471"
    config.write_text("")
    daemon = start_daemon(flags=["--config", config, "--metrics", address])
    start_daemon(directory=daemon)
    objects, series = daemon.objects(), scrape(address).keys()
    assert not any("probe" in name for name in series)

    config.write_text("probe_peers = 4")
    assert "probe_peers to 4" in daemon.ok("reload")
    reading = await_totals(lambda: scrape(address), probe_round_trip_seconds_count=1)
    assert total(reading, "probe_peers") == 1
    assert total(reading, "probe_round_trip_seconds_sum") > 0
    assert (total(reading, "probe_round_trip_seconds_bucket", 'le="+Inf"')
            == total(reading, "probe_round_trip_seconds_count"))

    config.write_text("probe_peers = 17")
    failed(daemon.run("reload"), "probe_peers", "0 to 16")
    assert total(scrape(address), "probe_peers") == 1
    config.write_text("")
    daemon.ok("reload")
    assert (daemon.objects(), scrape(address).keys()) == (objects, series)


@host_only
@pytest.mark.parametrize("value", ["17", "-1", "few", "1.5"])
def test_a_bad_number_of_peers_is_refused(value):
    failed(run("rdmad", "--check-config", f"--probe-peers={value}"), "--probe-peers", "0 to 16",
           code=2)


@host_only
def test_peers_that_come_and_go_cause_no_loss_and_add_no_series(start_daemon):
    def start(*flags, **options):
        return start_daemon(device=f"soft:{random_loopback()},rail=a", **options,
                            flags=["--device", f"soft:{random_loopback()},rail=b", *flags])

    address = f"{random_loopback()}:9471"
    daemon = start("--probe-peers", 4, "--metrics", address)
    leaves, restarts = start(directory=daemon), start(directory=daemon)
    before = await_totals(lambda: scrape(address), probe_peers=4, probes_total=1)
    assert [value for name, value in before.items() if "probe_peers{" in name] == [2, 2]
    leaves.stop()
    restarts.stop()
    restarts.start()
    wait_until(lambda: total(scrape(address), "probe_peers") == 2, "the peer to be missed")
    more = total(scrape(address), "probes_total") + 1
    after = await_totals(lambda: scrape(address), probes_total=more)
    assert total(after, "probes_lost_total") == total(after, "probe_silent_peers") == 0
    assert after.keys() == before.keys()


@host_only
def test_a_path_that_is_cut_or_drops_large_packets_is_seen_and_named(start_daemon):
    def read():
        with contextlib.closing(http.client.HTTPConnection("localhost")) as client:
            client.sock = near.socket(socket.AF_INET, socket.SOCK_STREAM)
            client.sock.settimeout(TIMEOUT)
            client.sock.connect(("127.0.0.1", 9471))
            client.request("GET", "/metrics")
            return parse(client.getresponse().read().decode())

    def drop(match):
        far.nft("flush ruleset; add table ip fault; "
                "add chain ip fault c { type filter hook input priority 0; }; "
                f"add rule ip fault c udp dport 4791 {match} drop")

    with contextlib.closing(Network(2)) as network:
        near, far = network.hosts
        drop("meta length > 500")
        daemon = start_daemon("near", device="soft:eth0", prefix=near.prefix,
                              flags=["--probe-peers", 4, "--metrics", "127.0.0.1:9471"])
        start_daemon("far", device="soft:eth0", prefix=far.prefix, directory=daemon)
        events = daemon.spawn("events")

        reading = await_totals(read, probes_lost_total=1)
        assert total(reading, "probes_lost_total", 'size="small"') == 0
        assert total(reading, "probe_silent_peers") == 0
        events.wait_for(lambda: b"rdmactl ping far" in events.stdout, "the event")
        assert b"probes_lost" in events.stdout

        drop("")
        reading = await_totals(read, probe_silent_peers=1)
        assert total(reading, "probes_lost_total", 'size="small"') >= 3

        far.nft("flush ruleset")
        wait_until(lambda: total(read(), "probe_silent_peers") == 0, "the path to recover")
