"""Carries a remote endpoint's items between the C library and Messages.Exchange."""

import ctypes
import weakref
from typing import Any, Iterator

from . import _native, _process, errors
from ._connection import Connection
from ._link import GRPC_ERRORS
from ._message import pack_address, unpack_address
from ._native import RelayItem, waiting
from .v1.endpoints_pb2 import SERVICE_MESSAGES, OpenEndpointRequest
from .v1.messages_pb2 import ExchangeRequest, ExchangeResponse

(_FIRST_PIECE, _PIECE, _CREDIT, _CONFIRM, _FIND, _ABANDON, _STOP_RECEIVING, _LEAVE, _OPENED,
 _OUTCOME, _FOUND, _UNREAD, _LEFT) = range(1, 14)
_GRPC_CODES = {kind: code for code, kind in GRPC_ERRORS.items()}
_UNAVAILABLE = 14


def starter(connection: Connection, **fields: Any) -> Any:
    """For rdmad_options.start_relay. `fields` are those of the request to open."""
    opening = OpenEndpointRequest(service=SERVICE_MESSAGES, **fields)
    return _native.StartRelay(lambda _, relay: _process.in_background(
        lambda: _run(ctypes.c_void_p(relay), connection, opening)))


def _run(relay: ctypes.c_void_p, connection: Connection, opening: OpenEndpointRequest) -> None:
    weakref.finalize(relay, waiting.rdmad_relay_free, ctypes.c_void_p(relay.value)).atexit = False
    code, reason = _UNAVAILABLE, "the daemon has ended the call"
    try:
        for response in connection.link().call("Messages", "Exchange", _requests(relay, opening)):
            _deliver(relay, response)
    except errors.Error as error:
        code, reason = _GRPC_CODES.get(type(error), _UNAVAILABLE), str(error)
    finally:
        waiting.rdmad_relay_end(relay, code, _native.text(reason))


def _requests(relay: ctypes.c_void_p, opening: OpenEndpointRequest) -> Iterator[ExchangeRequest]:
    """gRPC runs it in a thread of its own."""
    yield ExchangeRequest(open=opening)
    item = RelayItem()
    while waiting.rdmad_relay_next(relay, ctypes.byref(item)) == 0:
        data = ctypes.string_at(item.data, item.size)
        peer = {"address": unpack_address(item.peer.address)}
        kinds: dict[int, Any] = {
            _FIRST_PIECE: {"piece": {"peer": peer, "size": item.number, "data": data,
                                     "tag": item.version, "kind": item.status}},
            _PIECE: {"piece": {"data": data}}, _CREDIT: {"credit": item.number},
            _CONFIRM: {"confirm": item.number}, _FIND: {"find": item.peer.name},
            _ABANDON: {"abandon": peer}, _STOP_RECEIVING: {"stop_receiving": True},
            _LEAVE: {"leave": True}}
        yield ExchangeRequest(unread=item.unread, **kinds[item.kind])


def _deliver(relay: ctypes.c_void_p, response: ExchangeResponse) -> None:
    kind = response.WhichOneof("kind")
    part: Any = kind and getattr(response, kind)
    item, data = RelayItem(_LEFT), b""
    if kind == "opened":
        item = RelayItem(_OPENED, version=part.version, number=part.send_credit)
        item.peer.address = pack_address(part.endpoint.queue_pair.address)
    elif kind == "piece":
        item = RelayItem(_FIRST_PIECE if part.HasField("peer") else _PIECE, part.kind,
                         version=part.tag, number=part.size)
        data = part.data
    elif kind == "outcome":
        item = RelayItem(_OUTCOME, part.reason, part.maybe_delivered, number=part.number)
        data = part.status.message.encode()
    elif kind == "found":
        item, data = RelayItem(_FOUND, part.reason), part.status.message.encode()
    elif kind == "unread":
        item = RelayItem(_UNREAD, number=part.count)
    elif kind != "left":
        return
    if item.kind in (_FIRST_PIECE, _FOUND, _UNREAD):
        item.peer = _native.Peer(part.peer.name.encode(), pack_address(part.peer.address))
    item.data, item.size = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p), len(data)
    waiting.rdmad_relay_deliver(relay, ctypes.byref(item))
