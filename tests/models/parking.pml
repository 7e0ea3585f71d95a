/* Parking, as in WorkWriter::RingDoorbell, rings::TryPark and CompletionQueue::OnClientWakeup. The
   wait for completion credit has the same shape. Each statement is one sequentially consistent
   access. */
#define ENTRIES 4

byte tail, head;
bit parked, wakeup;

active proctype Client() {
  do
  :: tail < ENTRIES ->
     tail++;
     if
     :: parked -> parked = 0; wakeup = 1
     :: else
     fi
  :: else -> break
  od
}

active proctype Engine() {
polling:
  do
  :: head != tail -> head++
  :: head == tail -> break
  od;
parking:
  parked = 1;
#ifndef WITHOUT_REREAD
  if
  :: head != tail -> parked = 0; goto polling
  :: else
  fi;
#endif
  if
  :: wakeup ->
     wakeup = 0;
     if
     :: head != tail -> parked = 0; goto polling
     :: else -> goto parking
     fi
  :: timeout -> assert(head == ENTRIES)  /* Nothing more can happen, so no entry may be left. */
  fi
}
