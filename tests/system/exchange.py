"""A client of Messages.Exchange."""

import collections
import queue

from api import Client, Code, Service
from harness import TIMEOUT

PIECE = 3 << 20

Message = collections.namedtuple("Message", "peer data")


def code_of(outcome):
    return next(code for code in Code if code.value[0] == outcome.status.code)


class Call:
    """One call, on a connection of its own. It reads responses only when asked for one."""

    def __init__(self, daemon):
        self._client = Client(daemon.client_socket)
        self._requests = queue.SimpleQueue()
        self._unread = collections.defaultdict(collections.deque)
        self.responses = Service(self._client, "messages", "Messages").Exchange(
            iter(self._requests.get, None), timeout=4 * TIMEOUT)

    def close(self):
        """Cancels the call, if it has not ended."""
        self._client.close()
        self.end_requests()

    def request(self, **fields):
        self._requests.put(fields)

    def end_requests(self):
        self._requests.put(None)

    def finish(self):
        """Closes the request stream, and returns the remaining responses."""
        self.end_requests()
        return list(self.responses)

    def next(self, kind):
        while not self._unread[kind]:
            response = next(self.responses)
            found = response.WhichOneof("kind")
            self._unread[found].append(getattr(response, found))
        return self._unread[kind].popleft()

    def open(self, group="", name="", credit=0, **fields):
        self.request(open={"group": group, "name": name} | fields)
        opened = self.next("opened")
        self.send_credit, self.endpoint = opened.send_credit, opened.endpoint
        self.address = opened.endpoint.queue_pair.address
        self.request(credit=credit)
        return self

    def send(self, peer, data, size=None):
        """`peer` is a name or an address. With a larger `size`, the message stays unfinished."""
        self.request(piece={"peer": {"name" if isinstance(peer, str) else "address": peer},
                            "size": size or len(data), "data": data[:PIECE]})
        for at in range(PIECE, len(data), PIECE):
            self.request(piece={"data": data[at:at + PIECE]})

    def receive(self, confirm=True):
        pieces = [self.next("piece")]
        while sum(len(piece.data) for piece in pieces) < pieces[0].size:
            pieces.append(self.next("piece"))
        assert pieces[0].HasField("size")
        assert max(len(piece.data) for piece in pieces) <= 1 << 20
        assert not any(piece.HasField("peer") or piece.HasField("size") for piece in pieces[1:])
        if confirm:
            self.request(confirm=1)
        return Message(pieces[0].peer, b"".join(piece.data for piece in pieces))

    def outcome(self, code=Code.OK, *phrases):
        outcome = self.next("outcome")
        assert code_of(outcome) == code, outcome
        for phrase in phrases:
            assert str(phrase) in outcome.status.message
        return outcome


def pass_message(sender, receiver, peer, data):
    """Returns the sender as the receiver sees it."""
    receiver.request(credit=1)
    sender.send(peer, data)
    message = receiver.receive()
    assert message.data == data
    sender.outcome()
    return message.peer
