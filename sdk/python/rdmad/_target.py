"""Which daemon to use, found as rdmactl finds it."""

from __future__ import annotations

import os
import re
import socket
import ssl
from typing import Any, Union

from . import _native, errors

Path = Union[str, "os.PathLike[str]"]
_HOST_PORT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")
_TLS_FILES = "ca.crt", "tls.key", "tls.crt"


class Target:
    def __init__(self, run_dir: Path | None, server: str | None, tls_dir: Path | None) -> None:
        if run_dir and server:
            raise errors.InvalidArgumentError(
                "a run directory and a server name two daemons; give run_dir or server, not both")
        self.server = "" if run_dir else (server or os.environ.get("RDMAD_SERVER") or "").strip()
        self.run_dir = self.tls_dir = ""
        if not self.server:
            if tls_dir:
                raise errors.InvalidArgumentError(
                    'a TLS directory is only for a server; add server="HOST:PORT", or leave out '
                    "tls_dir")
            self.run_dir = os.path.abspath(run_dir or _native.default_run_directory())
            return
        source = "server" if server else "RDMAD_SERVER"
        parts = _HOST_PORT.fullmatch(self.server)
        if not parts or not 0 < int(parts[3]) < 65536:
            raise errors.InvalidArgumentError(
                f"{source} {self.server!r} is not valid; write HOST:PORT, as in node1:7471, "
                "10.0.0.1:7471 or [fd00::1]:7471")
        self._host, self._port = parts[1] or parts[2], int(parts[3])
        tls_dir = tls_dir or os.environ.get("RDMAD_TLS_DIR")
        if not tls_dir:
            raise errors.InvalidArgumentError(
                f"{source} needs a certificate, since TCP is always mutual TLS; give tls_dir or "
                "RDMAD_TLS_DIR, with a folder from `rdmactl cert issue`")
        self.tls_dir = os.path.abspath(tls_dir)

    def __str__(self) -> str:
        return f"the daemon at {self.server}" if self.server else f"the daemon in {self.run_dir!r}"

    def read_tls_files(self) -> list[bytes]:
        """The authorities, the key and the chain."""
        contents = []
        for name in _TLS_FILES:
            path = os.path.join(self.tls_dir, name)
            try:
                with open(path, "rb") as file:
                    contents.append(file.read().removeprefix(b"\xef\xbb\xbf"))
            except OSError as error:
                denied = isinstance(error, PermissionError)
                raise (errors.PermissionDeniedError if denied else errors.InvalidArgumentError)(
                    f"cannot read {path!r}: {error.strerror}; give a folder from "
                    "`rdmactl cert issue` that this user can read") from None
        return contents

    def check_server(self, timeout: float) -> None:
        """Makes a handshake of its own, since gRPC neither explains a failure nor shows a role."""
        authorities, key, chain = (os.path.join(self.tls_dir, name) for name in _TLS_FILES)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["h2"])
        try:
            context.load_verify_locations(authorities)
            context.load_cert_chain(chain, key, password="")
        except OSError as error:
            raise errors.InvalidArgumentError(
                f"the files in {self.tls_dir!r} are not PEM, or the key is not the certificate's: "
                f"{error}; make them again with `rdmactl cert issue`") from None
        try:
            with socket.create_connection((self._host, self._port), timeout) as plain:
                with context.wrap_socket(plain, server_hostname=self._host) as secured:
                    certificate: Any = secured.getpeercert()
        except ssl.SSLCertVerificationError as error:
            raise errors.PermissionDeniedError(
                f"the certificate of {self} is not trusted: {error.verify_message}; check "
                f"{authorities!r}, and that it was issued with `--host {self._host}`") from None
        except (OSError, UnicodeError) as error:
            raise errors.DaemonNotRunningError(
                f"cannot connect to {self}: {error}; check that it runs with `--listen`, and the "
                "address") from None
        roles = {value.lower() for part in certificate["subject"] for field, value in part
                 if field == "organizationalUnitName"}
        if not roles & {"rdmad-node", "rdmad-admin"}:
            raise errors.PermissionDeniedError(
                f"the server at {self.server} has no daemon's certificate; issue it one with "
                "`--role node`")
