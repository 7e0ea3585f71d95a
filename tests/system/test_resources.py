"""status, devices and the six resource commands."""

import json
import os
import re

import pytest

from harness import TEST_DEVICE, failed, run, succeeded, unique


@pytest.fixture(scope="module")
def pd(shared_daemons):
    name = unique("pd")
    shared_daemons[0].ok("pd", "create", name)
    return name


@pytest.fixture
def av(alpha, pd):
    name = unique("av")
    alpha.ok("av", "create", name, "--pd", pd)
    yield name
    alpha.ok("av", "delete", name)


def addresses(count):
    return [f"127.0.0.9,qpn={100 + i}" for i in range(count)]


def test_status_and_devices(alpha):
    status = alpha.json("status")
    assert status["node"] == "alpha" and status["pid"] == alpha.process.popen.pid
    assert status["engines"][0]["cpu"] in os.sched_getaffinity(0)
    assert status["counters"]["stale_completions"] == 0

    explained = alpha.json("devices", "--explain")
    device = explained["devices"][0]
    assert device["kind"] == ("verbs" if TEST_DEVICE else "soft") and device["usable"]
    [chosen] = [gid for gid in device["gids"] if gid["chosen"]]
    assert chosen["gid"] == device["gid"] and chosen["index"] == explained["choices"][0]["index"]


@pytest.mark.host_only
def test_tables_for_people(alpha, pd):
    assert re.search(r"^node +alpha$", alpha.ok("status"), re.MULTILINE)
    assert re.match(r"NAME +PORT +KIND.*\n\S+ +1 +soft", alpha.ok("devices"))
    assert "REASON" in alpha.ok("devices", "--explain")
    assert re.search(rf"^{pd} +\d+ .* operator$", alpha.ok("pd", "list"), re.MULTILINE)
    failed(alpha.run("devices", "--explain", "--peer", "::1"), "no GID fits")


@pytest.mark.host_only
def test_the_run_directory_comes_from_a_flag_anywhere_or_the_environment(alpha, beta):
    environment = os.environ | {"RDMAD_RUN_DIR": str(beta.run_dir)}
    for args, node in ((["status", "--json"], "beta"),
                       (["status", "--run-dir", alpha.run_dir, "--json"], "alpha")):
        assert json.loads(succeeded(run("rdmactl", *args, env=environment)))["node"] == node


@pytest.mark.host_only
def test_output_that_cannot_be_written_is_a_failure(alpha):
    with open("/dev/full", "wb") as full:
        status = alpha.spawn("status", stdout=full)
    assert status.wait() == 1 and "No space left" in status.stderr


def test_every_kind_is_created_shown_listed_and_deleted(alpha):
    name, gid = unique("all"), alpha.port()["gid"]
    kinds = [
        ("pd", "protection_domains", [], {"owner": "operator"}),
        ("mr", "memory_regions", ["--pd", name, "--size", "4k"], {"size": 4096}),
        ("cq", "completion_queues", ["--depth", "0100"], {"depth": 128, "committed": 0}),
        ("av", "address_vectors", ["--pd", name], {"size": 0, "entries": []}),
        ("ah", "address_handles", ["--pd", name, "--gid", gid], {"gid": gid, "hop_limit": 64}),
        ("qp", "queue_pairs",
         ["--pd", name, "--cq", name, "--av", name, "--send-depth", 30, "--receive-depth", 64,
          "--qkey", "0x1234"],
         {"send_depth": 32, "receive_depth": 64, "qkey": 0x1234, "address_vector": name}),
    ]
    for kind, key, options, expected in kinds:
        made = alpha.json(kind, "create", name, *options)
        assert expected.items() <= made.items()
        if not TEST_DEVICE:  # The tables are the same on every device, and a guest is slow.
            live = {"parked": None}  # The engine parks an idle queue pair when it likes.
            for reference in name, f"handle={made['handle']}":
                assert alpha.json(kind, "show", reference) | live == made | live
            assert name in [each["name"] for each in alpha.json(kind, "list")[key]]
    for kind, *_ in reversed(kinds):
        assert alpha.ok(kind, "delete", name) == ""
    failed(alpha.run("pd", "show", name), name)


@pytest.mark.host_only
def test_a_name_may_be_a_commands(alpha):
    assert alpha.json("pd", "create", "status")["name"] == "status"
    assert alpha.json("pd", "delete", "status") == {"deleted": True}


def test_an_address_handle_reports_what_was_derived(alpha, beta, pd):
    gid = beta.port()["gid"]
    create = ("ah", "create", "--pd", pd, "--gid", f"GID[  3]:\t{gid}, RoCE v2")
    given = alpha.json(*create, unique("ah"), "--flow-label", "0x12345", "--traffic-class", 105,
                       "--sl", 3, "--hop-limit", 9, "--static-rate", 3)
    assert {"gid": gid, "flow_label": 0x12345, "udp_source_port": 0xc000 | (0x2345 ^ 0x4),
            "traffic_class": 106, "sl": 3, "hop_limit": 9, "static_rate": 3,
            "protocol": "roce_v2", "global": True}.items() <= given.items()
    drawn = alpha.json(*create, unique("ah"))
    label = drawn["flow_label"]
    assert 0 < label < 1 << 20
    assert drawn["udp_source_port"] == 0xc000 | ((label & 0x3fff) ^ (label >> 14))


@pytest.mark.host_only
def test_insert_lookup_and_remove_give_one_result_each(alpha, av):
    def apply(*args):
        result = alpha.run("av", *args, "--json")
        results = json.loads(result.stdout)["results"]
        assert result.returncode == (0 if all(each["ok"] for each in results) else 1)
        return results

    named, junk, no_qpn, plain = apply(
        "insert", av, "cache 127.0.0.9,qpn=0x1a3", "junk", "127.0.0.9", "127.0.0.9,qpn=7")
    assert named["ok"] and plain["ok"] and "junk" in junk["error"] and "QPN" in no_qpn["error"]
    entries = alpha.json("av", "show", av)["entries"]
    assert {(each["name"], each["gid"], each["qpn"]) for each in entries} == {
        ("cache", "::ffff:127.0.0.9", 0x1a3), ("", "::ffff:127.0.0.9", 7)}

    found = apply("lookup", av, "cache", "nobody", "127.0.0.9,qpn=7", f"id={named['peer_id']}")
    assert [each.get("qpn") for each in found] == [0x1a3, None, 7, 0x1a3]
    assert [each["ok"] for each in apply("remove", av, "cache", "cache")] == [True, False]

    [again] = apply("insert", av, "cache 127.0.0.9,qpn=0x1a3")
    assert again["peer_id"] != named["peer_id"]
    assert not apply("lookup", av, f"id={named['peer_id']}")[0]["ok"]


@pytest.mark.host_only
def test_a_file_of_more_addresses_than_one_batch_holds(alpha, av, tmp_path):
    file = tmp_path / "peers.txt"
    file.write_text("\r\n".join(["# peers", *addresses(12_000)]))
    for command in ("insert", "lookup"):
        results = alpha.json("av", command, av, "--file", file)["results"]
        assert [each["qpn"] for each in results] == list(range(100, 12_100))
    assert len(alpha.json("av", "show", av)["entries"]) == 12_000
    alpha.ok("av", "remove", av, "--file", file)
    assert alpha.json("av", "show", av)["size"] == 0


@pytest.mark.host_only
def test_a_file_with_a_damaged_line_inserts_nothing(alpha, av):
    text = "\n".join([*addresses(2), "127.0.0.300,qpn=5"]).encode()
    failed(alpha.run("av", "insert", av, "--file", "-", stdin=text), "line 3", "127.0.0.300")
    assert alpha.json("av", "show", av)["size"] == 0
