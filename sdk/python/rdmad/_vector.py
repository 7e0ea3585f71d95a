"""The calls about an endpoint's address vector, and what a failed send means. They all wait."""

from __future__ import annotations

import contextlib
import enum
from typing import Any

from . import errors
from ._link import Link
from ._message import Peer
from .errors import Error
from .v1.common_pb2 import Address
from .v1.resources_pb2 import Entry


class Cause(enum.IntEnum):
    """Those of rdmad_cause that this package's requests can meet."""

    FLUSHED = 2
    UNKNOWN_PEER = 3
    UNREACHABLE = 4
    TOO_LONG = 5
    WRONG_SERVICE = 9
    REFUSED = 10
    PEER_CLOSED = 11
    TIMED_OUT = 12
    OVERLOADED = 13


class Vector:
    def __init__(self, link: Link, handle: int) -> None:
        self._link = link
        self._handle = handle

    def _call(self, method: str, **fields: Any) -> Entry:
        result = self._link.call("Resources", method, address_vector={"handle": self._handle},
                                 **fields).results[0]
        if result.status.code:
            raise errors.from_status(result.status.code, result.status.message)
        entry: Entry = result.entry
        return entry

    def find(self, **key: Any) -> Entry | None:
        try:
            return self._call("LookupAddresses", keys=[key])
        except errors.NotFoundError:
            return None

    def insert(self, address: Address) -> Entry:
        return self._call("InsertAddresses", items=[{"address": address}])

    def remove(self, peer_id: int) -> None:
        with contextlib.suppress(Error):  # A member's entry refuses to go.
            self._call("RemoveAddresses", keys=[{"peer_id": peer_id}])

    def problem(self, peer_id: int) -> str:
        with contextlib.suppress(Error):
            entry = self.find(peer_id=peer_id)
            if entry is not None and entry.problem:
                return str(entry.problem)
        return "no route to it could be made; see `rdmactl devices --explain --peer ADDRESS`"


def closed_error(peer: Peer) -> Error:
    return errors.PeerClosedError(
        f"peer {peer!r} has closed its endpoint, or has died; start it again, then send again")


def datagram_too_long(size: int, mtu: int) -> Error:
    return errors.TooLongError(f"a datagram of {size} bytes is above the MTU towards this peer, "
                               f"{mtu} bytes; send it in smaller pieces")


def explain(peer: Peer, size: int, status: int, cause: int, detail: int) -> Error:
    if cause in (Cause.UNKNOWN_PEER, Cause.PEER_CLOSED):
        return closed_error(peer)
    if cause == Cause.TIMED_OUT:
        return errors.PeerUnreachableError(
            f"peer {peer!r} timed out: its daemon did not answer for {detail} ms; check that "
            "daemon, and the path to it with `rdmactl ping`")
    if cause == Cause.REFUSED:
        return errors.RefusedError(
            f"peer {peer!r} refused a message of {size} bytes: it had room for {detail} bytes; "
            "send smaller pieces, or check its size limit and its daemon's memlock limit")
    if cause == Cause.TOO_LONG:
        return datagram_too_long(size, detail)
    if cause == Cause.WRONG_SERVICE:
        return errors.InvalidArgumentError(
            f"one of this endpoint and peer {peer!r} takes datagrams, and the other messages; "
            "give datagrams=True at both ends or at neither")
    if cause == Cause.OVERLOADED:
        return errors.ResourceExhaustedError(
            "the engine has reached its limit of peers; try again once idle ones have been "
            "forgotten, or spread the endpoints over more engines with `rdmad --cpus`")
    if cause == Cause.FLUSHED:
        return errors.UnavailableError(
            "the send was flushed when the queue was reset after a device error; send it again, "
            "and check the link with `rdmactl devices` if this goes on")
    return Error(f"the send failed with ibv_wc_status {status}, cause {cause} and detail "
                 f"{detail:#x}; check the link with `rdmactl devices`, and the daemon's log")
