"""Keeps the receive ring stocked: slots for small messages, and claims for announced ones."""

from __future__ import annotations

from collections import deque
from typing import Any

from . import _native
from ._carrier import WINDOW_BYTES
from ._native import RECEIVE, Rings, pointer_to
from ._pool import Place, Pool
from .errors import Error

_ENTRIES_PER_CLAIM = 8
post_receives = _native.quick.rdmad_post_receives


class Claim:
    def __init__(self, place: Place, size: int, over_budget: bool) -> None:
        self.place = place
        self.size = size
        self.over_budget = over_budget


class Inbox:
    """While the caller takes nothing, the claims come to at most 64 MiB and one message more."""

    def __init__(self, rings: Rings, pool: Pool, slots: list[Place], max_size: int | None) -> None:
        """`max_size` is None for datagrams."""
        self._rings = rings
        self._pool = pool
        claims = 0 if max_size is None else max(1, len(slots) // _ENTRIES_PER_CLAIM)
        self._max_size = len(slots[0].memory) if max_size is None else max_size
        # A receive's user data is the index of its slot, or else a key of `claims`.
        self.slots = slots[claims:]
        self.claims: dict[int, Claim] = {}
        self.spent: list[Claim] = []  # For restock() to free.
        self.announced: deque[int] = deque()  # Sizes, oldest first.
        self._max_claims = claims
        self._next_claim = len(slots)
        self._budgeted = 0
        self._over_budget = False
        self._short_of_memory = False  # No claim is tried until another has been freed.
        self.entries: list[Any] = [
            pointer_to(bytearray(RECEIVE.pack(
                index, slot.region, slot.offset, min(len(slot.memory), self._max_size),
                _native.ANNOUNCE if claims else 0)))
            for index, slot in enumerate(self.slots)]
        for entry in self.entries:
            _native.check(post_receives(rings.handle, entry, _native.ONE, 0))

    def restock(self) -> None:
        while self.spent:
            claim = self.spent[-1]
            del self.spent[-1]
            self._short_of_memory = False
            if claim.over_budget:
                self._over_budget = False
            else:
                self._budgeted -= claim.size
            self._pool.release(claim.place)
        while self.announced and len(self.claims) < self._max_claims and not self._short_of_memory:
            size = self.announced[0]
            place: Place | None = self.slots[0]
            # A short claim refuses the message, and its length is the limit that the sender hears.
            size = min(size, self._max_size)
            over_budget = self._budgeted + size > WINDOW_BYTES
            if over_budget and self._over_budget:
                return
            try:
                if size:
                    place = self._pool.acquire(size)
            except Error:
                if self._budgeted or self._over_budget:
                    self._short_of_memory = True
                    return
                size, over_budget = 0, False
            if place is None:
                return
            claim = Claim(place, size, over_budget)
            entry = RECEIVE.pack(self._next_claim, place.region, place.offset, size, _native.CLAIM)
            self.claims[self._next_claim] = claim
            self._next_claim += 1
            self._over_budget |= over_budget
            self._budgeted += 0 if over_budget else size
            del self.announced[0]
            post_receives(self._rings.handle, entry, _native.ONE, 0)

    def release(self) -> None:
        """For closed rings: lets go of the memory."""
        self.slots.clear()
        self.claims.clear()
        self.spent.clear()
