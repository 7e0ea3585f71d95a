"""One-sided transfers between programs, on whichever device the tests use."""

import signal

import pytest

from harness import wait_until
from station import MOVES, Station, one_sided


@pytest.fixture
def ends(alpha, beta):
    stations = Station(alpha), Station(beta)
    with one_sided(*stations):
        yield stations


@pytest.mark.host_only
def test_the_target_may_be_frozen(ends):
    initiator, target = ends
    target.peer.freeze()
    initiator.await_orders(*MOVES[:-1])
    target.peer.popen.send_signal(signal.SIGCONT)
    initiator.await_orders("check")


def test_on_rc_neither_engine_copies_the_data(ends):
    def total(name):
        return sum(station.counters()[name] for station in ends)

    def moved():
        before = total("rc_bytes_received"), total("bytes_copied")
        ends[0].await_orders("move 1024 4096")
        return total("rc_bytes_received") - before[0], total("bytes_copied") - before[1]

    wait_until(lambda: moved()[0], "a link")
    on_rc, copied = moved()
    assert on_rc == 2 * 1024 * 4096
    assert copied < on_rc / 100  # The lists of ranges.


@pytest.mark.host_only  # On Soft-RoCE, test_loss_guests.py revokes.
def test_nothing_lands_after_a_revoke_and_the_next_grant_works(ends):
    ends[0].await_orders("move 64 65536", "revoke", "check", "move 64 65536", "check")
