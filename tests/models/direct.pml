/* A direct ring, as in DirectSender::Write, DirectReceiver::Arm and DirectRing::Close. Each
   statement is one sequentially consistent access. */
#define ENTRIES 4
#define EMPTY 0
#define MESSAGE 1
#define CLOSED 2

byte entry[ENTRIES + 1];
byte delivered, head;
bit wanted, wakeup;

active proctype Sender() {
  bit written;
  do
  :: delivered < ENTRIES ->
     atomic {  /* The compare-and-swap, and the success that follows from it. */
       written = entry[delivered] == EMPTY;
       if
       :: written -> entry[delivered] = MESSAGE; delivered++
       :: else
       fi
     }
     if
     :: !written -> break
     :: written && wanted -> wanted = 0; wakeup = 1
     :: else
     fi
  :: else -> break
  od
}

active proctype Receiver() {
  byte mark;
polling:
  do
  :: entry[head] == MESSAGE -> head++
  :: entry[head] == EMPTY -> break
  :: goto closing
  od;
  wakeup = 0;
  wanted = 1;
#ifndef WITHOUT_REREAD
  if
  :: entry[head] != EMPTY -> goto polling
  :: else
  fi;
#endif
  if
  :: wakeup -> goto polling
  :: timeout -> assert(head == ENTRIES); goto done  /* No entry may be left. */
  fi;
closing:
  mark = head;
  do
  :: atomic { entry[mark] == EMPTY -> entry[mark] = CLOSED }; break
  :: entry[mark] == MESSAGE -> mark++
  od;
  do
  :: entry[head] == MESSAGE -> head++
  :: else -> break
  od;
  timeout -> assert(head == delivered);  /* It has what its sender took for delivered. */
done:
  skip
}
