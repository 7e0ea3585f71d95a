"""rdmactl ping and bench, and the demo."""

import itertools
import json
import os
import signal
import subprocess

import pytest

from harness import BIN, ROOT, TEST_DEVICE, TIMEOUT, failed, wait_until

KIND = "verbs" if TEST_DEVICE else "soft"


def bench(daemon, measure, node, *flags):
    return daemon.json("bench", measure, node, "--datagram", "--seconds", 0.2, *flags)


def test_ping_is_answered_at_full_size(alpha, beta):
    result = alpha.json("ping", "beta", "-c", 3, "--size", alpha.port()["mtu"], "-i", 0)
    assert (result["sent"], result["received"], result["device_kind"]) == (3, 3, KIND)
    assert 0 < result["rtt_min_us"] <= result["rtt_p50_us"] <= result["rtt_max_us"]


@pytest.mark.host_only
def test_ping_takes_an_address(alpha, beta, start_daemon):
    stranger = start_daemon()
    theirs, ours = stranger.members("nodes")[stranger.node], alpha.members("nodes")["beta"]
    for text, node in [(ours["gid"].removeprefix("::ffff:"), "beta"),
                       (f"{ours['gid']},qpn={ours['qpn']}", "beta"),
                       (f"{theirs['gid']},qpn={theirs['qpn']}", None)]:
        result = alpha.json("ping", text, "-c", 2, "-i", 0)
        assert (result["node"], result["received"]) == (node or text, 2)
    assert alpha.json("ping", ours["gid"], "--paths", 1, "-c", 1)["paths"]
    failed(alpha.run("ping", theirs["gid"]), "no node", "qpn=")
    failed(alpha.run("ping", f"{theirs['gid']},qpn=9", "--paths", 1), "--paths")
    failed(alpha.run("ping", f"{theirs['gid']},qpn=x"), "qpn")


@pytest.mark.parametrize("node, source", [
    ("alpha", "client"), ("beta", "engine"),
    pytest.param("beta", "client", marks=pytest.mark.host_only),
    pytest.param("alpha", "engine", marks=pytest.mark.host_only)])
def test_bench_counts_what_the_receiver_got(alpha, beta, node, source):
    receiver = {"alpha": alpha, "beta": beta}[node]
    before = receiver.counters()["datagrams_received"]
    rate = bench(alpha, "rate", node, "--from", source)
    assert 0 < rate["received"] <= receiver.counters()["datagrams_received"] - before
    assert rate["lost"] == rate["sent"] - rate["received"]
    assert rate["messages_per_second"] == pytest.approx(rate["received"] / rate["seconds"], abs=2)

    latency = bench(alpha, "latency", node, "--from", source)
    assert (latency["lost"], latency["device_kind"]) == (0, KIND)
    assert 0 < latency["rtt_p50_us"] <= latency["rtt_p99_us"]


@pytest.mark.host_only
@pytest.mark.parametrize("node, source",
                         itertools.product(["alpha", "beta"], ["client", "engine"]))
@pytest.mark.parametrize("measure, size", [("rate", 64), ("bandwidth", None), ("latency", 64),
                                           ("latency", 4090), ("latency", 300_000)])
def test_bench_uses_messages_by_default(alpha, beta, node, source, measure, size):
    receiver = {"alpha": alpha, "beta": beta}[node]
    before = receiver.counters()["messages_received"]
    result = alpha.json("bench", measure, node, "--seconds", 0.05, "--from", source,
                        *(["--size", size] if size else []))
    assert (result["lost"], result["size"]) == (0, size or 1 << 20)
    assert 0 < result["received"] <= receiver.counters()["messages_received"] - before


@pytest.mark.host_only
def test_benchmarks_that_share_a_responders_large_buffer_lose_nothing(alpha, beta):
    runs = [alpha.spawn("--json", "bench", measure, "beta", "--seconds", 0.5, "--size", 100_000)
            for measure in ("bandwidth", "bandwidth", "latency")]
    for run in runs:
        assert run.wait() == 0, run.stderr
        result = json.loads(run.stdout)
        assert result["received"] == result["sent"] > 0


@pytest.mark.host_only
def test_a_sweep_goes_by_threes_up_to_the_size(alpha, beta):
    sizes = alpha.json("bench", "sweep", "beta", "--seconds", 0.01, "--size", 100_000)["sizes"]
    assert [each["size"] for each in sizes] == [8 * 3**step for step in range(9)] + [100_000]
    for each in sizes:
        assert each["lost"] == 0 and each["rtt_p50_us"] > 0 and each["bytes_per_second"] > 0


@pytest.mark.host_only
def test_bandwidth_uses_full_datagrams(alpha, beta):
    result = bench(alpha, "bandwidth", "beta")
    assert result["size"] == alpha.port()["mtu"]
    assert result["bytes_per_second"] // result["size"] == result["messages_per_second"] > 0


@pytest.mark.host_only
@pytest.mark.parametrize("arguments, phrases, code", [
    (["ping", "nobody"], ["no node", "group show nodes"], 1),
    (["ping", "beta", "--size", "5k"], [5120, 4096], 1),
    (["ping", "beta", "--size", 7], ["from 8"], 1),
    (["ping", "beta", "-c", 0], ["--count"], 2),
    (["bench", "speed", "beta", "--datagram"], ["latency"], 2),
    (["bench", "rate", "beta", "--datagram", "--seconds", 601], [600], 2),
    (["bench", "rate", "beta", "--datagram", "--from", "engine", "--size", "5k"], [5120, 4096], 1)])
def test_bad_arguments(alpha, beta, arguments, phrases, code):
    failed(alpha.run(*arguments), *phrases, code=code)


@pytest.mark.host_only
def test_a_dead_node_is_reported(start_daemon):
    live = start_daemon()
    dead = start_daemon(directory=live, flags=["--lease", 60])
    live.ok("group", "wait", "nodes", "--members", 2, "--timeout", TIMEOUT)
    dead.kill()
    run = live.spawn("bench", "rate", dead.node, "--datagram", "--from", "engine")
    ping = failed(live.run("--json", "ping", dead.node, "-c", 1), "does not answer")
    assert [json.loads(ping.stdout)[key] for key in ("sent", "received")] == [1, 0]
    assert run.wait() == 1 and "does not answer" in run.stderr


@pytest.mark.host_only
def test_one_engine_run_at_a_time_and_it_ends_with_its_caller(start_daemon):
    daemon = start_daemon()
    idle = daemon.objects()
    command = ["bench", "latency", daemon.node, "--datagram", "--from", "engine", "--seconds"]
    first = daemon.spawn(*command, 600)
    wait_until(lambda: daemon.objects()["endpoints"] > idle["endpoints"], "the run to start")
    failed(daemon.run(*command, 1), "running a benchmark")
    first.kill()
    wait_until(lambda: daemon.objects() == idle, "the run's objects to go")


@pytest.mark.host_only
def test_an_interrupted_ping_still_reports(alpha, beta):
    ping = alpha.spawn("ping", "beta", "-c", 10**6).wait_for_stderr("probe 1:")
    assert ping.stop(signal.SIGINT) == 0
    assert b"rtt_p50_us" in ping.stdout


@pytest.mark.host_only
def test_an_idle_engine_parks_every_queue_and_sleeps(start_daemon):
    daemon = start_daemon()
    daemon.recv("idle/one")
    daemon.ok("ping", daemon.node, "-c", 1)
    wait_until(lambda: daemon.json("status")["engines"][0]["active_queue_pairs"] == 0, "parking")
    assert daemon.counters()["engine_sleeps"] > 0


def test_the_demo_runs_and_cleans_up():
    demo = subprocess.run([ROOT / "tests/scripts/demo", *filter(None, [TEST_DEVICE])], text=True,
                          env=os.environ | {"RDMAD_BIN": str(BIN)},
                          capture_output=True, timeout=4 * TIMEOUT)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    for phrase in ["inbox", "beta received: from alpha", "received 1000000 bytes",
                   "rtt_p50_us", "messages_per_second"]:
        assert phrase in demo.stdout
    folder = demo.stdout.split("unix:")[1].split("/alpha/")[0]
    assert not os.path.exists(folder)
