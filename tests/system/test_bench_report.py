"""The page that the benchmark rewrites."""

import importlib
import re
import runpy

import pytest

from harness import ROOT

pytestmark = pytest.mark.host_only


@pytest.mark.parametrize("before", ["", "old\n"])
def test_a_table_replaces_its_own_part_alone(before):
    with_table = runpy.run_path(str(ROOT / "tests/bench/report.py"))["with_table"]
    page = "<!-- a -->\n{}<!-- end -->\ntext\n<!-- b -->\nkept\n<!-- end -->\n"
    assert with_table(page.format(before), "a", "new\n") == page.format("new\n")


def test_perftest_runs_again_when_its_clock_fails(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/bench")
    subjects = importlib.import_module("subjects")
    figures = iter(["0.00", "inf", "2.5"])
    monkeypatch.setattr(subjects, "client_and_server",
                        lambda _: [f"{subjects.MIB} 5 0.00 {next(figures, 0)} 0.1"])
    assert subjects.perftest_rate("ib_send_bw", "rxe0", 1, subjects.MIB, 5) == 2.5
    with pytest.raises(RuntimeError, match="idle machine"):
        subjects.perftest_rate("ib_send_bw", "rxe0", 1, subjects.MIB, 5)


def test_the_page_has_one_table_for_each_part():
    parts = re.findall(r"(?s)<!-- (\w+) -->\n(.*?)<!-- end -->",
                       (ROOT / "docs/performance.md").read_text())
    assert {name: table.count("Measured on") for name, table in parts} == dict.fromkeys(
        ["applications", "interfaces", "distance", "messages", "datagrams", "guest", "engine",
         "failover", "neighbours", "sdks", "directory", "monitoring", "mesh", "transfers",
         "upgrades", "mpi"], 1)
