"""A program's own verbs objects, set up from nothing but the answers of SelectPath."""

import ipaddress

import pyverbs.enums as enums
from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

from harness import wait_until

GRH_BYTES = 40


class DirectPeer:
    def __init__(self, path, qkey):
        self._path = path
        self._context = Context(name=path.device)
        self._domain = PD(self._context)
        self._sends, self._receives = CQ(self._context, 4), CQ(self._context, 4)
        self._outbox, self._inbox = (
            MR(self._domain, GRH_BYTES + path.address.mtu, enums.IBV_ACCESS_LOCAL_WRITE)
            for _ in range(2))
        attributes = QPAttr(port_num=path.port)
        attributes.qkey = qkey
        self._queue = QP(self._domain, QPInitAttr(qp_type=enums.IBV_QPT_UD, scq=self._sends,
                                                  rcq=self._receives, cap=QPCap()), attributes)
        self.qpn = self._queue.qp_num
        self._post_receive()

    def close(self):
        self._context.close()

    def _post_receive(self):
        self._queue.post_recv(RecvWR(num_sge=1, sg=[
            SGE(self._inbox.buf, self._inbox.length, self._inbox.lkey)]))

    @staticmethod
    def _complete(queue):
        completion, = wait_until(lambda: queue.poll()[1], "a completion")
        assert completion.status == enums.IBV_WC_SUCCESS, completion
        return completion

    def send(self, route, address, data):
        grh = GlobalRoute(dgid=GID(ipaddress.IPv6Address(route.gid).exploded),
                          sgid_index=route.source_gid_index, flow_label=route.flow_label,
                          hop_limit=route.hop_limit, traffic_class=route.traffic_class)
        handle = AH(self._domain, attr=AHAttr(dlid=route.lid, sl=route.sl, port_num=self._path.port,
                                              is_global=getattr(route, "global"), gr=grh))
        self._outbox.write(data, len(data))
        request = SendWR(num_sge=1, sg=[SGE(self._outbox.buf, len(data), self._outbox.lkey)])
        request.set_wr_ud(handle, address.qpn, address.qkey)
        self._queue.post_send(request)
        self._complete(self._sends)

    def receive(self):
        """Returns the sender's QPN and the data."""
        completion = self._complete(self._receives)
        data = self._inbox.read(completion.byte_len - GRH_BYTES, GRH_BYTES)
        self._post_receive()
        return completion.src_qp, data
