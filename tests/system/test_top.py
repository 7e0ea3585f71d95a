"""`rdmactl top`, as JSON, as text and in a terminal."""

import contextlib
import re
import shlex
import subprocess

import pytest

from api import Client, Code, Service, refused
from harness import BIN, TIMEOUT, failed, unique, wait_until

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only


def sample(daemon, *flags):
    return daemon.json("top", "--count", 1, "--interval", 0.1, *flags)


def start_traffic(daemon):
    return daemon.spawn("ping", daemon.node, "-c", 3000, "--interval", 0.01)


class Terminal:
    """tmux, running top between two readings of the terminal's modes."""

    def __init__(self, folder, daemon):
        self._tmux = ["tmux", "-f", "/dev/null", "-S", folder / "tmux"]
        top = shlex.join([f"{BIN}/rdmactl", f"--run-dir={daemon.run_dir}", "top", "-i", "0.1"])
        script = (f'trap : INT; modes=$(stty -g); {top}; code=$?; '
                  '[ "$modes" = "$(stty -g)" ] && echo "restored $code"; exec cat')
        self.do("new-session", "-d", "-x", 80, "-y", 24, "sh", "-c", script)

    def do(self, *args):
        return subprocess.check_output([*self._tmux, *map(str, args)], text=True, timeout=TIMEOUT)

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.do("capture-pane", "-p"), re.M),
                          pattern).string

    def close(self):
        self.do("kill-server")


def test_a_sample_has_rates_rings_and_drops(start_daemon, closing):
    daemon = start_daemon()
    idle = sample(daemon)["engines"][0]
    assert idle["working"] + idle["spinning"] + idle["sleeping"] == pytest.approx(1, abs=0.01)
    assert idle["sleeping"] > idle["working"] and idle["rates"]["sent_per_second"] == 0

    closing(Client(daemon.admin_socket)).open_session().open_endpoint("g", "deaf")
    daemon.ok("send", "g/deaf", "--datagram", stdin=b"lost")
    daemon.recv("g/quiet")
    start_traffic(daemon)

    def busy():
        found = sample(daemon)
        return found["endpoints"][1]["rates"]["sent_per_second"] > 0 and found

    found = wait_until(busy, "both ends of the ping to be the busiest")
    assert found["engines"][0]["working"] > 0
    assert found["endpoints"][0]["rates"]["bytes_received_per_second"] > 0
    by_name = {endpoint["name"]: endpoint for endpoint in found["endpoints"]}
    assert by_name["g/deaf"]["receives"] == 0
    assert 0 < by_name["g/quiet"]["receives"] <= by_name["g/quiet"]["receive_depth"]
    assert [(drop["reason"], drop["total"]) for drop in found["drops"]] == [
        ("no_receive_buffer", 1)]
    text = daemon.ok("top", "-c", 2, "-i", 0.05)
    assert text.count("g/quiet") == text.count("no_receive_buffer") == 2 and "\x1b" not in text


def test_a_spinning_engine_is_not_working(start_daemon):
    daemon = start_daemon(flags=["--spin", "always"])

    def spinning():
        engine = sample(daemon)["engines"][0]
        assert engine["sleeping"] == 0
        return engine["spinning"]

    # Time for which the engine loses its CPU in the midst of work counts as work.
    wait_until(lambda: spinning() > 0.99, "a sample of nothing but spinning")


def test_a_client_sees_its_own_endpoints_and_a_sample_stays_small(start_daemon, closing):
    daemon = start_daemon()
    many, one, none = (closing(Client(daemon.client_socket)) for _ in range(3))
    many.open_session()
    for _ in range(260):  # More than the daemon reads at a time.
        many.endpoints.OpenEndpoint(service="SERVICE_MESSAGES", send_depth=2, receive_depth=2)
    one.open_session().open_endpoint("g", "mine")

    def seen_by(client, **fields):
        with contextlib.ExitStack() as stack:
            stream = Service(client, "monitor", "Monitor").WatchActivity(
                **{"interval_seconds": 0.05} | fields)
            stack.callback(stream.cancel)
            return next(stream)

    assert [endpoint.name for endpoint in seen_by(one).endpoints] == ["g/mine"]
    assert (seen_by(none).endpoint_count, len(seen_by(none).engines)) == (0, 1)
    assert (seen_by(many).endpoint_count, len(seen_by(many).endpoints)) == (260, 100)
    everything = sample(daemon, "--endpoints", 5)
    assert everything["endpoint_count"] == daemon.objects()["endpoints"]
    assert len(everything["endpoints"]) == 5
    with refused(Code.INVALID_ARGUMENT, "0.05"):
        seen_by(one, interval_seconds=float("nan"))
    with refused(Code.INVALID_ARGUMENT, "1000"):
        seen_by(one, max_endpoints=1001)
    failed(daemon.run("top", "--interval", 0), "--interval", "0.05", code=2)


def test_in_a_terminal_it_follows_traffic_resizing_and_a_restart(start_daemon, closing, tmp_path):
    daemon = start_daemon(unique("top"))
    start_traffic(daemon)
    terminal = closing(Terminal(tmp_path, daemon))
    screen = terminal.wait_for(r"^ENDPOINT +OWNER.*RECVQ\n.* [1-9][\d.]*k? +\d+% +\d+%$")
    assert daemon.node in screen and "WORK  SPIN SLEEP" in screen

    terminal.do("resize-window", "-x", 56, "-y", 8)
    terminal.wait_for(rf"\A{daemon.node}(.*\n)+^ENDPOINT +TX/s.*RECVQ\n.*%$")
    terminal.do("resize-window", "-x", 5, "-y", 2)
    terminal.wait_for(r"\Atop->\nport>$")
    terminal.do("resize-window", "-x", 100, "-y", 30)
    terminal.wait_for("^ENDPOINT +OWNER")

    daemon.stop()
    terminal.wait_for("daemon is away")
    daemon.start()
    terminal.wait_for("^ENDPOINT +OWNER")
    terminal.do("send-keys", "q")
    assert "ENDPOINT" not in terminal.wait_for("restored 0")


def test_ctrl_c_restores_the_terminal(alpha, closing, tmp_path):
    terminal = closing(Terminal(tmp_path, alpha))
    terminal.wait_for("^ENDPOINT")
    terminal.do("send-keys", "C-c")
    terminal.wait_for("restored 0")
    assert terminal.do("display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}") == "0 1 1\n"
