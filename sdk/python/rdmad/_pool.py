"""Memory for the messages that do not fit a slot of the endpoint's own region."""

from __future__ import annotations

import contextlib
import time
from typing import Callable

from ._carrier import WINDOW_BYTES, Carrier
from ._native import Session
from .errors import Error, ResourceExhaustedError

_SHARED_BLOCK_BYTES = 1 << 20
_MAX_RESTING_BYTES = 16 << 20
_MAX_IDLE_BYTES = 2 * WINDOW_BYTES  # While traffic goes on.
REST_SECONDS = 1.0


class Block:
    def __init__(self, region: int, memory: memoryview, piece: int) -> None:
        self.region = region
        self.memory = memory
        self.piece = piece
        self.used = 0


class Place:
    __slots__ = ("region", "offset", "memory", "block")

    def __init__(self, region: int, offset: int, memory: memoryview, block: Block | None) -> None:
        self.region = region
        self.offset = offset
        self.memory = memory
        self.block = block


def _piece_for(size: int) -> int:
    unit = _SHARED_BLOCK_BYTES
    return -(-size // unit) * unit if size > 4 * unit else 1 << max(12, (size - 1).bit_length())


class Pool:
    """A region costs two calls to the daemon, so it is cut into equal pieces, and is reused."""

    def __init__(self, carrier: Carrier, session: Session, remind: Callable[[], None]) -> None:
        """`remind` is called when rest() has become due."""
        self._remind = remind
        self._reminded = False
        self._carrier = carrier
        self._session = session
        self._free: dict[int, list[Place]] = {}  # By size.
        self._idle: dict[Block, None] = {}  # Oldest first.
        self._idle_bytes = 0
        self._last_use = 0.0

    def acquire(self, size: int) -> Place | None:
        """None while the daemon makes a region."""
        piece = _piece_for(size)
        free = self._free.get(piece)
        if not free:
            self._carrier.ask(("region", piece), lambda: self._grow(piece))
            return None
        place = free.pop()
        block = place.block
        assert block is not None
        if block in self._idle:
            del self._idle[block]
            self._idle_bytes -= block.memory.nbytes
        block.used += 1
        return place

    def release(self, place: Place) -> None:
        block = place.block
        if block is None or self._carrier.failure is not None:
            return
        block.used -= 1
        self._free[block.piece] += (place,)
        if not block.used:
            self._set_idle(block)
        if self._idle_bytes > _MAX_IDLE_BYTES:
            self._trim(_MAX_IDLE_BYTES)

    def rest(self) -> bool:
        """Gives back what a burst has left. True if it must be called again later."""
        if self._idle_bytes > _MAX_RESTING_BYTES:
            if time.monotonic() < self._last_use + REST_SECONDS:
                return True
            self._trim(_MAX_RESTING_BYTES)
        self._reminded = False
        return False

    def clear(self) -> None:
        self._evict(0)
        self._free.clear()

    def _set_idle(self, block: Block) -> None:
        self._idle[block] = None
        self._idle_bytes += block.memory.nbytes
        self._last_use = time.monotonic()
        if self._idle_bytes > _MAX_RESTING_BYTES and not self._reminded:
            self._reminded = True
            self._remind()

    def _trim(self, keep: int) -> None:
        regions = self._evict(keep)
        self._carrier.ask(("delete", *regions), lambda: self._delete(regions))

    def _evict(self, keep: int) -> list[int]:
        regions = []
        while self._idle_bytes > keep:
            block = next(iter(self._idle))
            others = [place for place in self._free.get(block.piece, ()) if place.block != block]
            self._free[block.piece] = others
            del self._idle[block]
            self._idle_bytes -= block.memory.nbytes
            regions.append(block.region)
        return regions

    def _delete(self, regions: list[int]) -> None:
        for region in regions:
            with contextlib.suppress(Error):  # It goes with the endpoint in any case.
                self._carrier.link.call("Resources", "DeleteMemoryRegion", handle=region)

    def _make(self, size: int, piece: int) -> Block:
        domain = {"handle": self._carrier.description.protection_domain.handle}
        region = self._carrier.link.call("Resources", "CreateMemoryRegion",
                                         protection_domain=domain, size=size).handle
        try:
            return Block(region, self._session.map(region), piece)
        except Error:
            self._delete([region])
            raise

    def _grow(self, piece: int) -> None:
        try:
            block = self._make(max(piece, _SHARED_BLOCK_BYTES), piece)
        except ResourceExhaustedError:
            with self._carrier.lock:
                regions = self._evict(0)
            self._delete(regions)
            block = self._make(piece, piece)
        with self._carrier.lock:
            self._free.setdefault(piece, []).extend(
                Place(block.region, at, block.memory[at:at + piece], block)
                for at in range(0, len(block.memory) - piece + 1, piece))
            self._set_idle(block)
