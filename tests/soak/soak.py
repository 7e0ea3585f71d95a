"""Runs traffic, churn, kills, faults and hand-overs together; checks delivery and growth.

It needs a network of its own: a namespace for the soft device, or the guest for Soft-RoCE.
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import rdmad
from harness import Daemon, wait_until
from streams import Stream, payload
from weather import GuestWeather, SoftWeather

# What may come and go between two samples, however long the run: links to dead peers last a minute.
SLACK = {"memory KiB": 16 << 10, "descriptors": 8, "objects": 0, "verbs objects": 64}


def sample(daemons, client):
    wait_until(lambda: len(client.members("churn")) == 0, "the churn to end")
    figures = dict.fromkeys(SLACK, 0)
    for daemon in daemons:
        # The one that is left is our own.
        wait_until(lambda: daemon.objects()["sessions"] == 1, "dead clients' sessions to end")
        process = Path(f"/proc/{daemon.process.popen.pid}")
        status = (process / "status").read_text()
        figures["memory KiB"] += int(status.split("RssAnon:")[1].split()[0])
        figures["descriptors"] += len(list((process / "fd").iterdir()))
        figures["objects"] += sum(daemon.objects().values())
    if "RDMAD_IN_GUEST" in os.environ:
        for device in json.loads(subprocess.check_output(["rdma", "--json", "resource"])):
            figures["verbs objects"] += sum(device[kind] for kind in ("pd", "cq", "qp", "mr"))
    return figures


class Soak:
    def __init__(self, seed, stack):
        self.chance = random.Random(seed)
        self.weather = GuestWeather() if "RDMAD_IN_GUEST" in os.environ else SoftWeather()

        def start(name, number, **options):
            return stack.enter_context(contextlib.closing(
                Daemon(name, device=self.weather.device(number), **options)))

        head = start("head", 1)
        self.declared = [head, start("peer", 2, directory=head)]
        self.victim = start("victim", 3, directory=head)
        self.clients = [stack.enter_context(rdmad.connect(str(daemon.run_dir)))
                        for daemon in self.declared]
        self.messages = 0
        self.done = dict.fromkeys(["churn", "kill_client", "kill_daemon", "fault", "hand_over"], 0)

    def churn(self):
        here, there = self.chance.sample(self.clients, 2)
        for _ in range(5):
            name, data = f"e{self.chance.getrandbits(48)}", payload(self.chance.getrandbits(32))
            with there.open(f"churn/{name}") as sink, here.open("churn") as source:
                source.send(name, data, timeout=60)
                assert sink.recv(timeout=60).data == data

    def load(self, daemon, node):
        return daemon.spawn("bench", "bandwidth", node, "--seconds", 600,
                            "--size", self.chance.choice([64, 5000, 100_000]))

    def kill_client(self):
        daemon = self.chance.choice(self.declared)
        self.load(daemon, "victim")
        time.sleep(self.chance.uniform(0, 1.5))
        daemon.end_clients()

    def kill_daemon(self):
        self.load(self.victim, self.chance.choice(self.declared).node)
        time.sleep(self.chance.uniform(0, 1.5))
        self.victim.kill()
        self.victim.end_clients()
        self.victim.start()

    def hand_over(self):
        self.chance.choice(self.declared).hand_over()

    def fault(self):
        with self.chance.choice(self.weather.faults)():
            time.sleep(self.chance.uniform(0.2, 2))

    def run(self, seconds):
        end = time.monotonic() + seconds
        with contextlib.ExitStack() as stack:
            streams = [stack.enter_context(Stream(*self.clients[::way], self.chance.random(),
                                                  f"way{way}")) for way in (1, -1)]
            while time.monotonic() < end:
                action, = self.chance.choices(list(self.done), weights=[4, 2, 1, 4, 1])
                getattr(self, action)()
                self.done[action] += 1
                for stream in streams:
                    stream.await_progress()
                time.sleep(self.chance.uniform(0, 0.5))
        self.messages += sum(stream.received for stream in streams)
        return sample(self.declared, self.clients[0])


def main():
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        soak = Soak(arguments.seed, stack)
        try:
            warm, last = soak.run(arguments.minutes * 15), soak.run(arguments.minutes * 45)
        except BaseException:
            print(*(daemon.process.stderr[-3000:] for daemon in soak.declared), file=sys.stderr)
            raise
    print(f"seed {arguments.seed}: {soak.done}, and {soak.messages} messages in order")
    for name in SLACK:
        print(f"{name}: {warm[name]} after a quarter of the time, {last[name]} at the end")
    grown = [name for name, slack in SLACK.items() if last[name] > warm[name] + slack]
    return f"these grew: {', '.join(grown)}" if grown else 0


if __name__ == "__main__":
    sys.exit(main())
