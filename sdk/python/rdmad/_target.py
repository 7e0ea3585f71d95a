"""Which daemon to use, found as rdmactl finds it."""

import os
import re

from . import _native, errors

Path = str | os.PathLike[str]
_HOST_PORT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")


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
            self.run_dir = os.path.abspath(
                run_dir or os.fsdecode(_native.waiting.rdmad_default_run_directory()))
            return
        source = "server" if server else "RDMAD_SERVER"
        parts = _HOST_PORT.fullmatch(self.server)
        if not parts or not 0 < int(parts[3]) < 65536:
            raise errors.InvalidArgumentError(
                f"{source} {self.server!r} is not valid; write HOST:PORT, as in node1:7471, "
                "10.0.0.1:7471 or [fd00::1]:7471")
        self.host, self.port = parts[1] or parts[2], int(parts[3])
        tls_dir = tls_dir or os.environ.get("RDMAD_TLS_DIR")
        if not tls_dir:
            raise errors.InvalidArgumentError(
                f"{source} needs a certificate, since TCP is always mutual TLS; give tls_dir or "
                "RDMAD_TLS_DIR, with a folder from `rdmactl cert issue`")
        self.tls_dir = os.path.abspath(tls_dir)

    def __str__(self) -> str:
        return f"the daemon at {self.server}" if self.server else f"the daemon in {self.run_dir!r}"
