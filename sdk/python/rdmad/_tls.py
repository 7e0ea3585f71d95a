"""The certificates of a remote client, and its check of the daemon's."""

import socket
import ssl
from pathlib import Path
from typing import Any

from . import errors
from ._target import Target

_CONNECT_SECONDS = 10.0


def checked_credentials(target: Target) -> list[bytes]:
    """The authorities, the key and the chain."""
    paths = [Path(target.tls_dir, name) for name in ("ca.crt", "tls.key", "tls.crt")]
    try:
        contents = [path.read_bytes().removeprefix(b"\xef\xbb\xbf") for path in paths]
    except OSError as error:
        denied = isinstance(error, PermissionError)
        raise (errors.PermissionDeniedError if denied else errors.InvalidArgumentError)(
            f"cannot read {error.filename!r}: {error.strerror}; give a folder from "
            "`rdmactl cert issue` that this user can read") from None
    _check_server(target, *paths)
    return contents


def _check_server(target: Target, authorities: Path, key: Path, chain: Path) -> None:
    """Makes a handshake of its own, since gRPC neither explains a failure nor shows a role."""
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
