"""Reads a daemon's --metrics address."""

import urllib.request

from harness import TIMEOUT

HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(address, path):
    with HTTP.open(f"http://{address}{path}", timeout=TIMEOUT) as response:
        return response.read().decode()


def scrape(address):
    """Each series, as it is written, with its value."""
    lines = [line.rsplit(" ", 1) for line in get(address, "/metrics").splitlines()]
    return {series: float(value) for series, value in lines if series.startswith("rdmad_")}
