"""Reads a daemon's --metrics address."""

import urllib.request

from harness import TIMEOUT

HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(address, path):
    with HTTP.open(f"http://{address}{path}", timeout=TIMEOUT) as response:
        return response.read().decode()


def scrape(address):
    return parse(get(address, "/metrics"))


def total(reading, name, label=""):
    """Over the series of rdmad_NAME that have that label."""
    return sum(value for series, value in reading.items()
               if series.partition("{")[0] == f"rdmad_{name}" and label in series)


def parse(page):
    """Each series, as it is written, with its value."""
    lines = [line.rsplit(" ", 1) for line in page.splitlines()]
    return {series: float(value) for series, value in lines if series.startswith("rdmad_")}
