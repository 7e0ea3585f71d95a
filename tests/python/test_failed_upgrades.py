"""A hand-over that fails loses nothing, and a crash only what it must."""

import contextlib
import os
import shutil

import pytest

import rdmad
from go_between import GoBetween, Step
from harness import BIN, TIMEOUT, Daemon, Process, failed, run, wait_until
from streams import Stream

STEPS = [step for step in Step if step not in (Step.GIVE_UP, Step.WORKING, Step.FILES, Step.GO)]


@pytest.fixture
def busy():
    """A daemon under traffic from another. At the end it must still be able to hand over."""
    with contextlib.ExitStack() as stack:
        near = stack.enter_context(contextlib.closing(Daemon()))
        far = stack.enter_context(contextlib.closing(Daemon(directory=near)))
        clients = [stack.enter_context(rdmad.connect(each.run_dir)) for each in (near, far)]
        near.streams = [stack.enter_context(Stream(*clients[::way], way, f"way{way}"))
                        for way in (1, -1)]
        check_serving(near)
        yield near
        check_serving(near)
        near.hand_over()
        check_serving(near)


def check_serving(daemon):
    for stream in daemon.streams:
        stream.await_progress()
    assert daemon.json("status")["pid"] == daemon.process.popen.pid


def check_refused(successor, *phrases):
    assert successor.wait() != 0
    for phrase in phrases:
        assert phrase in successor.stderr


def test_a_successor_is_killed_at_each_step(busy):
    for step in STEPS:
        between = GoBetween(busy)
        between.hold_at(step)
        between.successor.kill()
        between.disconnect()
        check_serving(busy)
    assert busy.process.stderr.count("carries on") == len(STEPS)


@pytest.mark.parametrize("step", [Step.OBJECTS, Step.TRAFFIC], ids=lambda step: step.name)
def test_a_successor_hangs(busy, step):
    between = GoBetween(busy)
    between.hold_at(step)
    between.successor.freeze()
    between.release()
    busy.process.wait_for_stderr("did not answer in time")
    check_serving(busy)
    between.successor.kill()
    between.disconnect()


def test_a_snapshot_is_cut_short_or_damaged(busy):
    for step in Step.WELCOME, Step.OBJECTS, Step.TRAFFIC:
        for spoil, phrase in [(lambda file: os.ftruncate(file, 9), "cut short"),
                              (lambda file: os.pwrite(file, b"spoilt", 9), "damaged")]:
            between = GoBetween(busy)
            between.hold_at(step)
            spoil(between.files[-1])
            between.release()
            check_refused(between.successor, phrase)
            between.disconnect()
            check_serving(busy)


def test_another_version_is_refused_before_anything_stops(busy):
    for offset in 4, 8, 12:  # Of the ring, wire and snapshot versions.
        between = GoBetween(busy)
        between.hold_at(Step.HELLO)
        between.packet[offset] += 1
        between.release()
        between.hold_at(Step.GIVE_UP)
        between.release()
        check_refused(between.successor, "snapshot version", "restart the daemon instead")
        between.disconnect()
    assert "handing over" not in busy.process.stderr


def test_a_successor_cannot_start(busy, tmp_path):
    config = tmp_path / "bad.toml"
    config.write_text("nmae = 1")
    check_refused(busy.start_successor("--config", config), "nmae")
    check_refused(busy.start_successor("--client-dir", "/proc/nowhere"), "--client-dir")
    take_over = ["rdmad", "--take-over", "--run-dir", busy.run_dir]
    failed(run(*take_over, "--node", busy.node, "--device", "absent0"), "absent0")
    failed(run(*take_over, "--node", "other", "--device", busy.device), "same --node")


def test_two_successors_take_turns(busy):
    rivals = [busy.start_successor() for _ in range(2)]
    assert busy.process.wait() == 0
    first, = wait_until(lambda: [each for each in rivals if each.returncode is not None], "a turn")
    assert first.returncode == 0, first.stderr
    rivals.remove(first)
    busy.process = rivals[0].wait_for_stderr("is ready")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs another user")
def test_only_its_own_user_can_take_over(busy, tmp_path):
    busy.run_dir.chmod(0o755)
    stranger = ["setpriv", "--reuid=4242", "--regid=4242", "--clear-groups"]
    program = shutil.copy(BIN / "rdmad", busy.run_dir)
    for mode in 0o600, 0o666:
        (busy.run_dir / "update.sock").chmod(mode)
        check_refused(Process([*stranger, program, "--take-over", "--run-dir", busy.run_dir,
                               "--node", busy.node, "--device", busy.device]), "own user or root")


def test_the_old_daemon_dies_once_its_successor_has_everything(busy):
    between = GoBetween(busy)
    between.hold_at(Step.READY)
    busy.kill()
    between.disconnect()
    busy.process = between.successor.wait_for_stderr("is ready")


def test_if_it_dies_earlier_the_successor_starts_afresh(own_daemon, group):
    with rdmad.connect(own_daemon.run_dir) as client, client.open(
            f"{group}/self", reconnect=True) as endpoint:
        for step in STEPS[:-1]:
            before = endpoint.address.incarnation
            between = GoBetween(own_daemon)
            between.hold_at(step)
            own_daemon.kill()
            between.disconnect()
            own_daemon.process = between.successor.wait_for_stderr("is ready")
            wait_until(lambda: endpoint.address.incarnation != before, "the endpoint to return")
            endpoint.send("self", step.name.encode(), timeout=TIMEOUT)
            assert endpoint.recv(timeout=TIMEOUT).data == step.name.encode()


def test_with_no_daemon_it_starts_normally(own_daemon):
    for end in own_daemon.stop, own_daemon.kill:
        end()
        own_daemon.start("--take-over")
        assert own_daemon.json("status", "--ready")["pid"] == own_daemon.process.popen.pid


def test_an_endpoint_returns_by_itself_after_a_crash(own_daemon, way, group, threads):
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(rdmad.connect(**getattr(own_daemon, way)))
        a, b = (stack.enter_context(client.open(f"{group}/{name}", reconnect=True))
                for name in "ab")
        silent = stack.enter_context(client.open(f"{group}/silent", confirm_receives=True))
        b.send("a", b"kept", timeout=TIMEOUT)
        a.post("silent", b"in doubt")
        silent.recv(timeout=TIMEOUT)
        waiting = threads.submit(b.recv, timeout=TIMEOUT)
        own_daemon.kill()

        with pytest.raises(rdmad.errors.DaemonGoneError) as doubt:
            a.flush(timeout=TIMEOUT)
        assert doubt.value.maybe_delivered
        assert a.recv(timeout=0).data == b"kept"
        with pytest.raises(rdmad.errors.TimedOutError):
            a.send("b", b"too early", timeout=0.05)
        own_daemon.start()
        client.wait(group, names=["a", "b"], timeout=TIMEOUT)
        a.send("b", b"back", timeout=TIMEOUT)
        a.flush(timeout=TIMEOUT)
        assert (waiting.result().peer, waiting.result().data) == ("a", b"back")
