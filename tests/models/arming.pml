/* Arming, as in CompletionReader::Arm and CompletionWriter::Publish. Each statement is one
   sequentially consistent access. */
#define ENTRIES 4

byte stamped, head;
byte doorbell;  /* Twice the reported index, plus the arm bit. */
bit answered, wakeup;

active proctype Engine() {
  byte seen;
  do
  :: stamped < ENTRIES ->
     stamped++;
     if
     :: stamped < ENTRIES  /* The batch goes on. */
     :: seen = doorbell;
        if
        :: seen % 2 != answered && seen / 2 != stamped -> answered = 1 - answered; wakeup = 1
        :: else
        fi
     fi
  :: else -> break
  od
}

active proctype Client() {
  bit arm;
polling:
  do
  :: head != stamped -> head++
  :: doorbell / 2 != head -> doorbell = 2 * head + arm  /* A credit report. */
  :: head == stamped -> break
  od;
arming:
  wakeup = 0;
  arm = 1 - answered;
  doorbell = 2 * head + arm;
#ifndef WITHOUT_REREAD
  if
  :: head != stamped -> goto polling
  :: else
  fi;
#endif
  if
  :: wakeup -> goto polling
  :: stamped < ENTRIES -> goto arming  /* It may arm twice without polling. */
  :: timeout -> assert(head == ENTRIES)  /* Nothing more can happen, so no entry may be left. */
  fi
}
