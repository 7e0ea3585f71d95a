"""What rdmactl does without a daemon: usage, `address parse` and `devices --from`."""

import json
import re

import pytest

from harness import failed, run, succeeded

pytestmark = pytest.mark.host_only

SHOW_GIDS = """\
DEV\tPORT\tINDEX\tGID\t\t\t\t\tIPv4  \t\tVER\tDEV
---\t----\t-----\t---\t\t\t\t\t------------  \t---\t---
mlx5_0\t1\t0\tfe80:0000:0000:0000:0200:5eff:fe00:5301\t\t\tv1\teth0
mlx5_0\t1\t1\tfe80:0000:0000:0000:0200:5eff:fe00:5301\t\t\tv2\teth0
mlx5_0\t1\t2\t0000:0000:0000:0000:0000:ffff:c000:020a\t192.0.2.10  \tv1\teth0
mlx5_0\t1\t3\t0000:0000:0000:0000:0000:ffff:c000:020a\t192.0.2.10  \tv2\teth0
mlx5_1\t1\t0\tfe80:0000:0000:0000:0200:5eff:fe00:5302\t\t\tv1\teth1
mlx5_1\t1\t1\tfe80:0000:0000:0000:0200:5eff:fe00:5302\t\t\tv2\teth1
n_gids_found=6
"""


@pytest.fixture
def ctl(tmp_path_factory):
    empty = tmp_path_factory.mktemp("run")
    return lambda *args, **options: run("rdmactl", "--run-dir", empty, *args, **options)


def test_version(ctl):
    assert re.fullmatch(r"rdmactl \d+\.\d+\.\d+\n", succeeded(ctl("--version")))


def test_every_command_has_help_with_the_global_flags(ctl):
    waiting, seen = [[]], []
    while waiting:
        command = waiting.pop()
        text = succeeded(ctl(*command, "--help"))
        assert " ".join(["Usage: rdmactl", *command]) in text
        assert "--json" in text and "--run-dir" in text
        seen.append(" ".join(command))
        names = re.findall(r"^  (\S+)", text.partition("Subcommands:")[2], re.MULTILINE)
        waiting += [command + [name] for name in names]
    assert {"status", "av insert", "group join", "qp delete", "recv"} <= set(seen)


@pytest.mark.parametrize("args, cause", [
    ("", "a command is missing; give one of status"),
    ("pd", "give one of create, list, show, delete"),
    ("frobnicate", "frobnicate"),
    ("status --frob", "--frob"),
    ("pd create", "NAME is required"),
    ("pd create a b", "not expected: b"),
    ("mr create m --pd p", "--size is required"),
    ("mr create m --pd p --size -1", "negative"),
    ("mr create m --pd p --size 4x", "such as 64, 4k or 1MiB"),
    ("mr create m --pd p --size 99999999999T", "too large"),
    ("cq create c --depth 4294967296", "give 1 to 4294967295"),
    ("cq create c --depth 0", "give 1 to"),
    ("ah create a --pd p", "give --gid"),
    ("ah create a --pd p --lid 65536", "give 0 to 65535"),
    ("ah create a --pd p --gid ::1 --grh maybe", "give one of yes, no"),
    ("av insert v", "give addresses, or --file"),
    ("group wait g", "--members"),
    ("group wait g --members 1 --timeout -1", "give seconds"),
    ("group join g --address ::1,qpn=5", "GROUP/NAME with --address"),
    ("recv g/a --qkey 5", "add --datagram"),
    ("recv g/a --datagram --max-size 5", "leave out --max-size"),
    ("recv g/a --max-size 2G", "give 0 to 1073741824"),
    ("send g --datagram", "give GROUP/NAME"),
    ("recv g/a --datagram --count 0", "give 1 to"),
])
def test_wrong_usage_gives_2(ctl, args, cause):
    assert failed(ctl(*args.split()), cause, "--help", code=2).stdout == ""


def test_users_text_cannot_drive_the_terminal(ctl):
    for args in (["\x1b[2J"], ["pd", "create", "\x1b[2J"], ["address", "parse", "\x1b[2J"]):
        result = ctl(*args)
        assert "\\x1b[2" in result.stderr and "\x1b" not in result.stderr


@pytest.mark.parametrize("args", [
    "status", "devices", "pd list", "group watch g", "group join g/a --address ::1,qpn=5",
    "send g/a", "recv g/a", "send g/a --datagram", "recv g/a --datagram"])
def test_a_daemon_that_is_not_running(ctl, args):
    assert failed(ctl(*args.split()), "not running", "start `rdmad`", "--run-dir").stdout == ""


@pytest.mark.parametrize("text, qpn", [
    ("192.0.2.10", 0),
    ("192.0.2.10,qpn=0x1a3", 0x1a3),
    ("local address:  LID 0x0000, QPN 0x0001a3, PSN 0x5c21f0: GID ::ffff:192.0.2.10", 0x1a3),
    ("fi_addr_ib_ud://::ffff:192.0.2.10:1a3/0/ffff/0", 0x1a3),
    ("GID[  3]:  ::ffff:192.0.2.10, RoCE v2", 0),
])
def test_address_parse_quoted_or_not(ctl, text, qpn):
    for args in (["--json", "address", "parse", text],
                 ["address", "parse", *text.split(), "--json"]):
        address = json.loads(succeeded(ctl(*args)))
        assert (address["gid"], address["qpn"], address["lid"]) == ("::ffff:192.0.2.10", qpn, 0)


def test_address_parse_names_what_it_was_given(ctl):
    failed(ctl("address", "parse", "0200:5eef:1000:0001"), "GUID")
    failed(ctl("address", "parse", "::"), "empty slot")


def test_saved_tables_give_one_choice_for_each_port(ctl, tmp_path):
    saved = tmp_path / "gids.txt"
    saved.write_bytes(b"\xef\xbb\xbf" + SHOW_GIDS.replace("\n", "\r\n").encode())

    def judge(*args):
        result = ctl("devices", "--explain", "--from", saved, "--json", *args)
        return result.returncode, [each["index"] for each in json.loads(result.stdout)["choices"]]

    assert judge() == (0, [3, 1])
    assert judge("--peer", "192.0.2.77") == (0, [3, None])
    assert judge("--peer", "2001:db8::1") == (1, [None, None])


def test_saved_tables_for_people(ctl):
    args = ("devices", "--explain", "--from", "-")
    text = succeeded(ctl(*args, stdin=SHOW_GIDS.encode()))
    assert re.search(r"3 +::ffff:192.0.2.10 +roce_v2 +eth0 +yes +\w", text)
    failed(ctl(*args, "--peer", "2001:db8::1", stdin=SHOW_GIDS.encode()), "no GID fits", "eth0")


def test_files_that_cannot_be_used(ctl, tmp_path):
    failed(ctl("devices", "--from", tmp_path / "none"), "none", "No such file", "readable file")
    failed(ctl("devices", "--from", "/dev/zero"), "larger than 16 MiB")
    failed(ctl("devices", "--from", "-", stdin=b"hello\n"), "standard input", "show_gids")
