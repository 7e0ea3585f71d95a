"""Signals, fork(), exit and permissions, each in a process of its own."""

import itertools
import signal
import sys

import pytest

from harness import TIMEOUT, Process


def finished(process):
    assert (process.wait(), process.stderr) == (0, "")
    return process.stdout.decode().split()


def test_ctrl_c_ends_every_wait(program):
    process = program("""
        client = rdmad.connect()
        a, b = client.open(group + "/a", send_depth=2), client.open(group + "/b", receive_depth=2)
        for number in range(3):
            a.post("b", bytes([number]))
        for wait in (a.recv, a.flush, lambda: a.send("b", b"no room"),
                     lambda: client.wait("none"), client.watch("none").next):
            try:
                print("waiting")
                wait()
            except KeyboardInterrupt:
                pass
        print(*(b.recv().data[0] for _ in range(3)))
        """)
    for count in range(1, 6):
        process.wait_for(lambda: process.stdout.count(b"waiting") == count, "a wait")
        process.popen.send_signal(signal.SIGINT)
    assert finished(process) == ["waiting"] * 5 + ["0", "1", "2"]


def test_interrupts_at_any_moment_lose_no_message(program, local, group):
    process = program("""
        import random, signal
        random.seed(1)
        endpoint = rdmad.connect().open(group + "/b")
        numbers, interrupts = [], 0

        def interrupt(_, frame):
            while frame and frame.f_code.co_name != "recv":
                frame = frame.f_back
            if frame:
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        while len(numbers) < 20000:
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 2e-5))
                numbers.append(int(endpoint.recv().data))
            except KeyboardInterrupt:
                interrupts += 1
        print(numbers == list(range(20000)), interrupts > 0)
        """)
    local.wait(group, timeout=TIMEOUT)
    with local.open(f"{group}/a") as a:
        for number in range(20000):
            a.post("b", str(number).encode().ljust(5000 if number % 10 == 0 else 0), TIMEOUT)
    assert finished(process) == ["True", "True"]


def test_interrupted_sends_keep_their_order_and_the_ring(program):
    process = program("""
        import random, signal
        random.seed(1)
        client = rdmad.connect()
        a, b = client.open(group + "/a", send_depth=4), client.open(group + "/b")
        sent, received = set(), []

        def interrupt(_, frame):
            while frame and frame.f_code.co_name != "send":
                frame = frame.f_back
            if frame:
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        for number in range(1, 5001):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 6e-5))
                a.send("b", str(number).encode())
                sent.add(number)
            except KeyboardInterrupt:
                pass
            if number % 100 == 0:
                signal.setitimer(signal.ITIMER_REAL, 0)
                a.send("b", b"0")
                received += iter(lambda: int(b.recv().data), 0)
        print(received == sorted(set(received)), sent <= set(received), len(sent) < 5000)
        """)
    assert finished(process) == ["True"] * 3


def test_a_sender_that_exits_at_once_is_named(program, local, group):
    with local.open(f"{group}/b") as b:
        finished(program("""
            with rdmad.connect() as client, client.open(group + "/brief") as endpoint:
                endpoint.send("b", b"bye")
            """))
        assert b.recv(TIMEOUT) == (b"bye", "brief")


def test_a_forked_child_gets_errors_and_leaves_the_parent_alone(program, daemon, way):
    where = {key: str(value) for key, value in getattr(daemon, way).items()}
    process = program(f"""
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Of fork() with threads.
        with rdmad.connect(**{where}) as client, client.open(group + "/a") as a:
            watch = client.watch(group)
            a.send("a", b"before")
            if os.fork() == 0:
                for call in (a.recv, a.flush, a.reopen, lambda: a.send("a", b""), client.open,
                             client.admin.GetStatus, watch.next,
                             lambda: rdmad.connect().members(group)):
                    try:
                        call()
                    except rdmad.ForkedError as error:
                        print("fork" in str(error))
                sys.exit(3)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
            a.send("a", b"after")
            print(a.recv().data.decode(), a.recv().data.decode(), len(client.members(group)))
        """)
    assert finished(process) == ["True"] * 8 + ["3", "before", "after", "1"]


@pytest.mark.parametrize("before", ["", "client.open(group)", "client.members(group)"])
def test_a_forked_child_opens_endpoints_of_its_own(program, before):
    process = program(f"""
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        def child():
            with rdmad.connect() as client, client.open(group + "/child") as endpoint:
                endpoint.send("parent", b"hello")

        client = rdmad.connect()
        parent = client.open(group + "/parent")
        {before}
        worker = multiprocessing.get_context("fork").Process(target=child)
        worker.start()
        print(parent.recv().peer)
        worker.join()
        """)
    assert finished(process) == ["child"]


POSTING_CHILD = """
import multiprocessing, sys, threading, rdmad

def post(endpoint):
    for number in range(100):
        endpoint.post("b", bytes([number]) * 10_000)

def child(run_dir, group, who):
    endpoint = rdmad.connect(run_dir).open(group)
    if who == "main thread":
        post(endpoint)
    elif who == "opened on import":
        post(early)
    else:
        threading.Thread(target=lambda: (threading.main_thread().join(), post(endpoint))).start()

if __name__ == "__mp_main__" and sys.argv[4] == "opened on import":
    early = rdmad.connect(sys.argv[2]).open(sys.argv[3])

if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=child, args=sys.argv[2:])
    worker.start()
    worker.join()
    print(worker.exitcode)
"""


@pytest.mark.parametrize("method, who", [
    *itertools.product(["fork", "forkserver", "spawn"], ["main thread", "later thread"]),
    ("forkserver", "opened on import"), ("spawn", "opened on import")])
def test_a_multiprocessing_child_delivers_its_posts(daemon, local, group, tmp_path, method, who):
    (tmp_path / "child.py").write_text(POSTING_CHILD)
    with local.open(f"{group}/b", receive_depth=2) as b:
        process = Process([sys.executable, "-B", tmp_path / "child.py", method, daemon.run_dir,
                           group, who])
        assert [b.recv(TIMEOUT).data[0] for _ in range(100)] == list(range(100))
    assert finished(process) == ["0"]


def test_local_messages_import_neither_grpc_nor_protobuf(program, daemon):
    process = program("""
        import sys
        with rdmad.connect() as client, client.open(group + "/a") as a:
            a.send("a", b"")
            a.send(a.recv().peer, b"")
            a.recv()
        print(rdmad.__version__, "grpc" in sys.modules, "google.protobuf" in sys.modules)
        """)
    assert finished(process) == [daemon.json("status")["version"], "False", "False"]


def test_late_imports_are_there_when_needed_or_give_a_typed_error(program):
    process = program("""
        import resource
        with rdmad.connect() as client, client.open(group + "/a") as a:
            limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
            for call in lambda: a.address, lambda: client.members(group):
                try:
                    call()
                except rdmad.ResourceExhaustedError:
                    print("refused")
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
            print(type(rdmad.v1.admin_pb2.GetStatusRequest()).__name__)
        """)
    assert finished(process) == ["refused", "refused", "GetStatusRequest"]


def test_exit_waits_for_posted_messages_and_reports_failures(program, local, group):
    with local.open(f"{group}/b", max_message_size=1 << 20) as b:
        process = program("""
            endpoint = rdmad.connect().open(group)
            endpoint.post("b", bytes(1 << 20))
            endpoint.post("b", bytes(2 << 20))
            """)
        assert process.wait() == 0 and "failed sends" in process.stderr
        assert b.recv(TIMEOUT).data == bytes(1 << 20)


def test_a_waiting_client_sleeps(program):
    process = program("""
        import contextlib, resource
        client = rdmad.connect()
        endpoint = client.open(group + "/a")
        endpoint.send("a", b"")
        endpoint.recv()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        with contextlib.suppress(TimeoutError):
            endpoint.recv(timeout=1)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before)
        """)
    assert 0 < int(finished(process)[0]) < 200


def test_no_permission_on_the_socket(program, own_daemon):
    own_daemon.attach_socket.chmod(0)
    process = program(f"""
        import os
        if os.geteuid() == 0:
            os.setuid(65534)
        try:
            rdmad.connect({str(own_daemon.run_dir)!r})
        except rdmad.PermissionDeniedError as error:
            print(isinstance(error, PermissionError), "join the group" in str(error))
        """)
    assert finished(process) == ["True", "True"]


def test_no_thread_is_still_starting_when_a_dropped_endpoint_lets_the_program_exit(program):
    """Python before 3.11.6 can crash then."""
    process = program("""
        import sys
        handle = (endpoint := rdmad.connect().open(group + "/a"))._handle
        close, started = handle.close, []
        handle.close = lambda: (started.append(True), close())
        sys.setswitchinterval(100)  # Another thread runs only if this one waits.
        del endpoint
        print(len(started))
        """)
    assert finished(process) == ["1"]
