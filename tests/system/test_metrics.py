"""The metrics, and the alert rules and dashboard that are built on them."""

import contextlib
import json
import re
import socket
import subprocess
import time
import urllib.parse

import pytest

from authority import Authority
from harness import (ROOT, TEST_DEVICE, TIMEOUT, Daemon, Process, failed, random_loopback, run,
                     unique, wait_until)
from metrics import get, scrape
from namespace import Namespace

RULES = ROOT / "deploy/prometheus/rdmad-alerts.yml"
DASHBOARD = ROOT / "deploy/grafana/rdmad.json"
# Only verbs ports have these.
FROM_SYSFS = re.compile(r"rdmad_port_(stat|hw_stat|sent_bytes|received_bytes)_total")


def promtool(*args, text=""):
    result = subprocess.run(["promtool", *args], input=text, capture_output=True, text=True,
                            timeout=TIMEOUT)
    assert result.returncode == 0, result.stdout + result.stderr


def shipped_queries():
    """Each query, with the text that shows its labels."""
    for rule in RULES.read_text().split("- alert:")[1:]:
        query = re.search(r"(?s)expr: (?:>-)?(.*?)\n +(for|labels):", rule)[1]
        yield query, rule.split("summary:")[1]
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m")
            yield query, target["legendFormat"]


def check_names(query, caption, exported):
    """Every metric, label and label value that they name must be among the exported series."""
    shown = re.findall(r"{{ ?(?:\$labels\.)?(\w+) ?}}", caption) + re.findall(r"by \((\w+)", query)
    for name, matchers in re.findall(r"(rdmad_\w+)({.*?})?", query):
        series = [each for each in exported if each.partition("{")[0] == name]
        assert series, name
        pairs = {pair for each in series for pair in re.findall(r'(\w+)="(.*?)"', each)}
        pairs.add(("instance", ".*"))  # Prometheus adds that label.
        assert set(shown) <= {label for label, _ in pairs}, query
        for label, values in re.findall(r'(\w+)[=!]~?"(.*?)"', matchers):
            assert {(label, value) for value in values.split("|")} <= pairs, query


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, host = tmp_path_factory.mktemp("metrics"), random_loopback()
    tls = Authority(folder / "ca").issue("seen", folder / "tls", "--host", host)
    flags = ["--metrics", f"{host}:9471", "--listen", f"{host}:7471", "--tls-dir", tls,
             "--probe-peers", 4]
    with contextlib.closing(Daemon("seen", flags=flags)) as daemon:
        wait_until(lambda: "rdmad_probe_peers" in get(f"{host}:9471", "/metrics"), "a first round")
        yield daemon, f"{host}:9471"


@pytest.mark.host_only
def test_promtool_accepts_the_metrics_and_the_rules(site):
    promtool("check", "metrics", text=get(site[1], "/metrics"))
    promtool("check", "rules", RULES)
    promtool("test", "rules", ROOT / "tests/data/prometheus/alerts-test.yml")


@pytest.mark.host_only
def test_traffic_moves_the_values_and_adds_no_series(site):
    daemon, address = site
    before, path = scrape(address), unique("g") + "/sink"
    sink = daemon.spawn("recv", path).wait_for_stderr("ready")
    daemon.ok("send", path, stdin=b"hello")
    sink.wait_for(lambda: sink.stdout == b"hello", "the message")
    after = scrape(address)
    assert after.keys() == before.keys()
    assert after["rdmad_messages_received_total"] == before["rdmad_messages_received_total"] + 1
    assert after["rdmad_sent_bytes_total"] == before["rdmad_sent_bytes_total"] + 5
    for state in "working", "spinning", "sleeping":
        series = f'rdmad_engine_seconds_total{{engine="0",state="{state}"}}'
        assert after[series] > before[series]
    assert after[f'rdmad_port_up{{port="{daemon.device}"}}'] == after["rdmad_directory_up"] == 1
    assert after["rdmad_certificate_expiry_timestamp_seconds"] > time.time()


@pytest.mark.host_only
def test_the_rules_and_the_dashboard_name_what_is_exported(site):
    exported = scrape(site[1])
    queries = [each for each in shipped_queries() if not FROM_SYSFS.search(each[0])]
    assert len(queries) > 20
    for query, caption in queries:
        check_names(query, caption, exported)


@pytest.mark.host_only
def test_prometheus_scrapes_the_daemon_and_runs_every_query(site, tmp_path):
    web = f"{random_loopback()}:9090"
    (tmp_path / "config.yml").write_text(json.dumps({
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "rdmad", "scrape_interval": "1s",
                            "static_configs": [{"targets": [site[1]]}]}]}))
    server = Process(["prometheus", f"--config.file={tmp_path}/config.yml",
                      f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address={web}"])

    def ask(query):
        path = "/api/v1/query?" + urllib.parse.urlencode({"query": query})
        return json.loads(get(web, path))["data"]["result"]

    def scraped():
        time.sleep(0.2)  # Spares the CPU: the first scrape takes some seconds to come.
        return ask("rdmad_build_info")

    try:
        server.wait_for_stderr("Server is ready")
        assert wait_until(scraped, "a scrape")[0]["metric"]["node"] == "seen"
        for query, _ in shipped_queries():
            ask(query)  # A bad one is an HTTP error.
    finally:
        server.kill()


@pytest.mark.host_only
def test_a_port_that_is_taken_is_an_error(tmp_path):
    host = random_loopback()
    with socket.create_server((host, 9471)):
        failed(run("rdmad", "--run-dir", tmp_path, "--device", f"soft:{host}",
                   "--metrics", f"{host}:9471"), f"{host}:9471", "in use", "--metrics")


def status_of(connection, request):
    connection.settimeout(TIMEOUT)
    connection.sendall(request)
    with connection.makefile("rb") as answer:
        return int(answer.readline().split()[1])


@pytest.mark.host_only
@pytest.mark.parametrize("address, served", [
    ("[::1]", {"::1"}), ("[::]", {"::1", "127.0.0.1"}), ("0.0.0.0", {"127.0.0.1"})])
def test_the_address_decides_between_ipv4_and_ipv6(start_daemon, address, served):
    with contextlib.closing(Namespace()) as host:
        start_daemon(flags=["--metrics", f"{address}:9471"], prefix=host.prefix)
        for family, loopback in (socket.AF_INET6, "::1"), (socket.AF_INET, "127.0.0.1"):
            with host.socket(family, socket.SOCK_STREAM) as connection:
                assert (connection.connect_ex((loopback, 9471)) == 0) == (loopback in served)
                if loopback in served:
                    assert status_of(connection, b"GET /metrics HTTP/1.0\r\n\r\n") == 200


@pytest.mark.host_only
@pytest.mark.parametrize("text, status", [
    (b"GET /metrics?a=b HTTP/1.1\r\nHost: x\r\n\r\n", 200), (b"HEAD /metrics HTTP/1.0\n\n", 200),
    (b"GET / HTTP/1.1\r\n\r\n", 404), (b"POST /metrics HTTP/1.1\r\n\r\n", 405),
    (b"\xff\x00\r\n\r\n", 400), (b"GET /metrics HTTP/1.1\r\n" + b"x" * 17000, 400)],
    ids=["query", "head", "path", "method", "binary", "endless"])
def test_each_request_gets_its_status(site, text, status):
    with socket.create_connection(site[1].split(":")) as connection:
        assert status_of(connection, text) == status


@pytest.mark.host_only
def test_silent_callers_give_way_to_a_scrape(site):
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(site[1].split(":"), TIMEOUT))
                  for _ in range(20)]
        assert scrape(site[1])
        assert silent[0].recv(1) == b""  # A time-out would have sent an error first.


@pytest.mark.verbs_only
def test_the_kernels_port_counters_are_exported(start_daemon, tmp_path):
    address = f"{random_loopback()}:9471"
    daemon = start_daemon(flags=["--metrics", address], prefix=["unshare", "--mount"])
    port = f'port="{TEST_DEVICE}:1"'
    real = scrape(address)
    assert f'rdmad_port_hw_stat_total{{{port},name="sent_pkts"}}' in real
    assert not any("lifespan" in series for series in real)

    # Soft-RoCE has no standard counters, so this daemon alone is shown made-up ones.
    (tmp_path / "counters/unreadable").mkdir(parents=True)
    for name, text in {"port_xmit_data": 10, "port_rcv_data": 20, "symbol_error": 3,
                       "port_rcv_errors": 0, "port_xmit_wait": "N/A (no PMA)"}.items():
        (tmp_path / "counters" / name).write_text(f"{text}\n")
    subprocess.run(["nsenter", f"--target={daemon.process.popen.pid}", "--mount", "mount", "--bind",
                    tmp_path, f"/sys/class/infiniband/{TEST_DEVICE}/ports/1"], check=True)
    staged = scrape(address)
    assert {series: value for series, value in staged.items() if FROM_SYSFS.match(series)} == {
        f"rdmad_port_sent_bytes_total{{{port}}}": 40,
        f"rdmad_port_received_bytes_total{{{port}}}": 80,
        f'rdmad_port_stat_total{{{port},name="symbol_error"}}': 3,
        f'rdmad_port_stat_total{{{port},name="port_rcv_errors"}}': 0}
    for query, caption in shipped_queries():
        if FROM_SYSFS.search(query):
            check_names(query, caption, real | staged)
