"""The daemon with no flags at all."""

import json
import os
import tempfile

import pytest

from harness import BIN, Process, run, succeeded


@pytest.mark.verbs_only
def test_it_takes_the_rdma_device_whatever_the_host_is_called():
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"RDMAD_RUN_DIR": folder}
        script = 'printf "(none)" >/proc/sys/kernel/hostname && exec "$0"'
        daemon = Process(["unshare", "--uts", "sh", "-c", script, BIN / "rdmad"], env=environment)
        try:
            daemon.wait_for_stderr("is ready")
            ping = json.loads(succeeded(run("rdmactl", "--json", "ping", "localhost", "-c", 1,
                                            env=environment)))
            assert (ping["received"], ping["device_kind"]) == (1, "verbs")
        finally:
            assert daemon.stop() == 0
