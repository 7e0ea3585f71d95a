"""Certificates for the cluster tests: from rdmactl, and from openssl where that will not do."""

import secrets
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from harness import TIMEOUT, run, succeeded

OPENSSL_CONFIG = """[ca]
default_ca = test
[test]
database = index
serial = serial
new_certs_dir = .
default_md = sha256
policy = policy
x509_extensions = extensions
[policy]
[extensions]
extendedKeyUsage = serverAuth, clientAuth
subjectAltName = IP:{address}
"""


class Authority:
    def __init__(self, folder):
        succeeded(run("rdmactl", "cert", "init", folder))
        self.folder = folder
        self.certificate = folder / "ca.crt"

    def issue(self, name, out, *flags, role="node"):
        """Returns `out`, whose files it replaces if it has any."""
        succeeded(run("rdmactl", "cert", "issue", self.folder, name, "--role", role, "--out", out,
                      *flags))
        return out

    def sign(self, subject, address, out, *, seconds):
        """As another issuer would: any subject and lifetime, and the files written one by one."""
        def moment(offset):
            return time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + offset))

        def openssl(*args):
            result = subprocess.run(["openssl", *args], cwd=work, capture_output=True, text=True,
                                    timeout=TIMEOUT)
            succeeded(result)

        with tempfile.TemporaryDirectory() as name:
            work = Path(name)
            (work / "config").write_text(OPENSSL_CONFIG.format(address=address))
            (work / "serial").write_text("01" + secrets.token_hex(8))
            (work / "index").touch()
            openssl("req", "-new", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                    "-subj", subject, "-keyout", "tls.key", "-out", "request")
            openssl("ca", "-batch", "-notext", "-preserveDN", "-config", "config",
                    "-cert", self.certificate, "-keyfile", self.folder / "ca.key", "-in", "request",
                    "-startdate", moment(-60), "-enddate", moment(seconds), "-out", "tls.crt")
            out.mkdir(exist_ok=True)
            for file in self.certificate, work / "tls.key", work / "tls.crt":
                shutil.copy(file, out)
        return out
