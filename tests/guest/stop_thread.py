"""stop_thread.py PID NAME stops one thread of a process, as a debugger does, until it is killed."""

import ctypes
import os
import sys
from pathlib import Path

PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_FOR_THREADS = 0x4206, 0x4207, 0x40000000

pid, name = sys.argv[1:]
thread = next(int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()
              if (task / "comm").read_text().strip() == name)
libc = ctypes.CDLL(None, use_errno=True)
for request in PTRACE_SEIZE, PTRACE_INTERRUPT:
    if libc.ptrace(request, thread, None, None) != 0:
        sys.exit(f"cannot stop {name}: {os.strerror(ctypes.get_errno())}")
while os.WIFSTOPPED(os.waitpid(thread, WAIT_FOR_THREADS)[1]):
    pass
