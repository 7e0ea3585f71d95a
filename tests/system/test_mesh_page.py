"""The page of `mesh --html`, as Chromium shows it. Screenshots stay in each test's folder."""

import concurrent.futures
import contextlib
import json
import socket
import tempfile

import grpc
import pytest

from api import MESSAGES
from browser import Browser
from harness import failed, run, succeeded

pytestmark = pytest.mark.host_only
Report = MESSAGES["fabric"].FabricReport
PROBES = 128


@pytest.fixture(scope="module")
def browser():
    with contextlib.closing(Browser()) as made:
        yield made


def show(browser, page):
    """Checks what must hold of every page, and returns its verdict."""
    browser.open(page)
    browser.screenshot(page.with_suffix(".png"))
    assert browser.requests == [page.as_uri()]
    assert browser.each("script, img, a, iframe, link, svg, [onmouseover]") == []
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert min(browser.each(".map td", "Math.min(e.offsetWidth, e.offsetHeight)")) >= 14
    verdict, = browser.each("body > :first-child h1")
    return verdict


def page_of(report, page):
    """Has rdmactl draw a made-up report, since a test cannot run a thousand daemons."""
    mesh = grpc.unary_unary_rpc_method_handler(lambda *_: report.SerializeToString())
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1),
                         [grpc.method_handlers_generic_handler("rdmad.v1.Fabric", {"Mesh": mesh})])
    with (tempfile.TemporaryDirectory() as folder,
          socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as attach):
        attach.bind(f"{folder}/attach.sock")  # rdmactl looks there for a daemon.
        attach.listen()
        server.add_insecure_port(f"unix:{folder}/admin.sock")
        server.start()
        try:
            failed(run("rdmactl", "--run-dir", folder, "mesh", "--html", page), "found")
        finally:
            server.stop(None).wait()
    return page


def made_up(names, lost, rtt=lambda sender, receiver: 10):
    """Each node has 8 peers, near and far."""
    report = Report(nodes=len(names), options={"paths": 16, "size": 64}, rtt_p50_us=10)
    for sender, name in enumerate(names):
        report.ports.add(node=name, port="soft:eth0", device_kind="soft")
        for receiver in {(sender + sign * stride) % len(names)
                         for stride in (1, 8, 63, 499) for sign in (1, -1)} - {sender}:
            pair = report.node_pairs.add(node=name, peer=names[receiver], sent=PROBES,
                                         received=PROBES - lost(sender, receiver),
                                         rtt_p50_us=rtt(sender, receiver))
            report.sent += pair.sent
            report.received += pair.received
    return report


def test_three_healthy_nodes_and_then_a_missing_one(browser, start_daemon, tmp_path):
    first = start_daemon("n1")
    for name in "n2", "n10":
        start_daemon(name, directory=first)
    first.ok("group", "wait", "nodes", "--members", 3, "--timeout", 25)
    assert "no fault found" in first.ok("mesh", "-c", 1, "--html", tmp_path / "healthy.html")
    assert show(browser, tmp_path / "healthy.html") == "No fault found"
    assert "soft devices (software)" in browser.each("header")[0]
    assert browser.each("#loss tbody th") == ["n1", "n2", "n10"]
    assert browser.each("#loss td[title]") == ["0%"] * 6
    assert len(list(filter(None, browser.each("#rtt td")))) == 6

    page = tmp_path / "missing.html"
    result = failed(first.run("--json", "mesh", "-c", 1, "--expect", "n[1-3]", "--html", page))
    fault, = json.loads(result.stdout)["faults"]
    assert show(browser, page) == "1 fault found"
    assert browser.each("article h3, article dd") == [fault["summary"], fault["remedy"]]
    assert browser.each("#loss tbody th.absent") == ["n3"]


def test_a_lone_node_is_not_called_healthy(start_daemon):
    page = succeeded(start_daemon().run("mesh", "--html", "-"))
    assert page.startswith("<!DOCTYPE html>") and "<h1>Nothing was probed</h1>" in page


def test_a_file_that_cannot_be_written(start_daemon, tmp_path):
    daemon = start_daemon()
    failed(daemon.run("mesh", "--html", tmp_path / "no" / "page"), "no such file", "give --html")
    failed(daemon.run("mesh", "--html", "/dev/full"), "no space")
    failed(daemon.run("--json", "mesh", "--html", "-"), "standard output", code=2)
    (page := tmp_path / "old.html").write_text("old")
    daemon.stop()
    failed(daemon.run("mesh", "--html", page))
    assert page.read_text() == "old"


@pytest.mark.parametrize("padding", [0, 120])
def test_one_bad_pair_and_one_slow_node_stand_out_among_a_thousand(browser, tmp_path, padding):
    names = [f"gpu{i}{'x' * padding}" for i in range(1000)]
    report = made_up(names, lost=lambda *pair: 8 * (pair == (700, 199)),
                     rtt=lambda *pair: 100 if 300 in pair else 10)
    report.faults.add(kind="source_port", node=names[700], peer=names[199], direction="out",
                      udp_source_ports=[61445], sent=8, lost=8, summary="one path", remedy="fix it")
    page = page_of(report, tmp_path / "thousand.html")
    assert page.stat().st_size < 5 << 20
    assert show(browser, page) == "1 fault found"
    pair = f"{names[700]} to {names[199]}"
    assert browser.each("article dd") == [
        "UDP source port 61445; 8 of 8 probes lost", f"{pair} (6%)", "fix it"]
    assert browser.each("#loss td[title]:not(.loss0)", "e.title") == [
        f"{pair}: 8 of {PROBES} lost, round trip 10.0 us"]
    slow = browser.each("#rtt td[title]:not(.rtt0)", "e.title")
    assert slow and all(names[300] in title for title in slow)
    assert browser.each(".tiles span") == names
    assert browser.each(".tiles span:not(.loss0)") == [names[199], names[700]]


def test_names_and_labels_stay_text(browser, tmp_path):
    text = "</style></title><img src=x><script>x</script>\" onmouseover=\"x' &amp;"
    report = made_up([text, "n2", "n3"], lost=lambda sender, receiver: sender == 0)
    report.ports[0].device_kind = text
    report.notes.append(text)
    report.faults.add(node=text, direction="out", sent=2, lost=2, summary=text, remedy=text)
    assert show(browser, page_of(report, tmp_path / "text.html")) == "1 fault found"
    assert browser.each("article h3, article dd:last-child") == [text, text]
    assert browser.each("header")[0].count(text) == 2
    assert browser.each("#loss tbody th", "[e.textContent, e.title]")[0] == [text, text]
