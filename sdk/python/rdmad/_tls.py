"""The certificates of a remote client, and its check of the daemon's."""

import base64
import contextlib
import json
import socket
import ssl
import threading
from pathlib import Path
from typing import Any

import grpc  # type: ignore
from grpc._cython import cygrpc  # type: ignore

from . import errors
from ._target import Target

_CONNECT_SECONDS = 10.0
_FILES = "ca.crt", "tls.key", "tls.crt"
_opening = threading.Lock()


class CheckedChannel:
    """A channel on one connection, whose server has shown a daemon's certificate.

    gRPC lets Python check no certificate in the handshake, and shows one only through channelz.
    """

    def __init__(self, target: Target, options: list[tuple[str, int]]) -> None:
        self.files = read_files(target)
        approved = _check_server(target, *(Path(target.tls_dir, name) for name in _FILES))
        uri = "dns:///" + target.server
        with _opening:
            self.channel = grpc.secure_channel(uri, grpc.ssl_channel_credentials(*self.files),
                                               options)
            self._number = _newest_channel(uri)
        try:
            self._socket = self._connect(target, approved)
        except BaseException:
            self.channel.close()
            raise

    def _connect(self, target: Target, approved: bytes) -> int:
        with contextlib.suppress(grpc.RpcError):  # It only connects, and gives away nothing.
            self.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", _CONNECT_SECONDS)
        connections = _connections_of(self._number)
        if not connections:
            raise errors.DaemonNotRunningError(
                f"{target} took no connection; it may not trust the certificate in "
                f"{target.tls_dir!r}, or that has expired, which `rdmactl cert show` tells")
        if any(shown != approved for shown in connections.values()):
            raise errors.PermissionDeniedError(
                f"the server at {target.server} showed two connections different certificates; "
                "connect again, and check that only one daemon answers there")
        return next(iter(connections))

    def connected(self) -> bool:
        """Once it is false, a call would go over a new connection that nobody has checked."""
        return self._socket in _sockets_of(self._number)


def _newest_channel(uri: str) -> int:
    newest = start = 0
    while True:
        page = json.loads(cygrpc.channelz_get_top_channels(start))
        for channel in page.get("channel", []):
            start = int(channel["ref"]["channelId"]) + 1
            newest = start - 1 if channel["data"]["target"] == uri else newest
        if page.get("end"):
            return newest


def _sockets_of(number: int) -> list[int]:
    """Those that a channel would use for a new call."""
    try:
        channel = json.loads(cygrpc.channelz_get_channel(number))["channel"]
        return [int(ref["socketId"]) for each in channel.get("subchannelRef", [])
                for ref in json.loads(cygrpc.channelz_get_subchannel(
                    int(each["subchannelId"])))["subchannel"].get("socketRef", [])]
    except ValueError:  # One has gone meanwhile.
        return []


def _connections_of(number: int) -> dict[int, bytes]:
    """The certificates of a channel's servers, by socket."""
    try:
        return dict(map(_shown_on, _sockets_of(number)))
    except ValueError:
        return {}


def _shown_on(number: int) -> tuple[int, bytes]:
    tls = json.loads(cygrpc.channelz_get_socket(number))["socket"]["security"]["tls"]
    pem = base64.b64decode(tls.get("remote_certificate") or tls["remoteCertificate"])
    return number, ssl.PEM_cert_to_DER_cert(pem.decode())


def read_files(target: Target) -> list[bytes]:
    paths = [Path(target.tls_dir, name) for name in _FILES]
    try:
        return [path.read_bytes().removeprefix(b"\xef\xbb\xbf") for path in paths]
    except OSError as error:
        denied = isinstance(error, PermissionError)
        raise (errors.PermissionDeniedError if denied else errors.InvalidArgumentError)(
            f"cannot read {error.filename!r}: {error.strerror}; give a folder from "
            "`rdmactl cert issue` that this user can read") from None


def _check_server(target: Target, authorities: Path, key: Path, chain: Path) -> bytes:
    """Gives the daemon's certificate, from a handshake of its own: gRPC explains no failure."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    try:
        context.load_verify_locations(authorities)
        context.load_cert_chain(chain, key, password="")
    except OSError as error:
        raise errors.InvalidArgumentError(
            f"the files in {target.tls_dir!r} are not PEM, or the key is not the certificate's: "
            f"{error}; make them again with `rdmactl cert issue`") from None
    try:
        with socket.create_connection((target.host, target.port), _CONNECT_SECONDS) as plain:
            with context.wrap_socket(plain, server_hostname=target.host) as secured:
                certificate: Any = secured.getpeercert()
                encoded = secured.getpeercert(binary_form=True) or b""
    except ssl.SSLCertVerificationError as error:
        raise errors.PermissionDeniedError(
            f"the certificate of {target} is not trusted: {error.verify_message}; check "
            f"{str(authorities)!r}, and that it was issued with `--host {target.host}`") from None
    except (OSError, UnicodeError) as error:
        raise errors.DaemonNotRunningError(
            f"cannot connect to {target}: {error}; check that it runs with `--listen`, and the "
            "address") from None
    roles = {value.lower() for part in certificate["subject"] for field, value in part
             if field == "organizationalUnitName"}
    if not roles & {"rdmad-node", "rdmad-admin"}:
        raise errors.PermissionDeniedError(
            f"the server at {target.server} has no daemon's certificate; issue it one with "
            "`--role node`")
    return encoded
