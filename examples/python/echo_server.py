"""Answers as GROUP/NAME for ever, whatever its clients do, and outlives the daemon."""

import sys

import rdmad

with rdmad.connect() as client, client.open(sys.argv[1], send_depth=4096) as endpoint:
    print("ready", file=sys.stderr)
    while True:
        try:
            data, peer = endpoint.recv()
            endpoint.post(peer, data, timeout=0)
        except rdmad.RingFullError:  # This client does not read its answers.
            endpoint.abandon(peer)
        except (rdmad.PeerLostError, rdmad.ResourceExhaustedError):
            pass
        except rdmad.DaemonGoneError:
            endpoint.reopen()
            print("ready again", file=sys.stderr)
