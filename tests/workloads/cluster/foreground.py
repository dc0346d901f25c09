"""Suspends and continues a job as a shell's Ctrl-Z and `fg` do. Its arguments come before the job's command."""
import os
import signal
import subprocess
import sys
from pathlib import Path

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
job = subprocess.Popen(sys.argv[1:] + ["cat"], process_group=0, **pipes)
assert job.stdin and job.stdout
job.stdin.write(b"x")
assert job.stdout.read(1) == b"x"
# This thread then runs only after `cat`, and finds the news of its suspension and its own signal pending together.
(relay,) = (it for it in Path(f"/proc/{job.pid}/task").iterdir() if (it / "comm").read_text() == "signals\n")
os.sched_setscheduler(int(relay.name), os.SCHED_IDLE, os.sched_param(0))
for _ in range(5):
    os.killpg(job.pid, signal.SIGTSTP)
    assert os.WIFSTOPPED(os.waitpid(job.pid, os.WUNTRACED)[1])
    os.killpg(job.pid, signal.SIGCONT)
    pause = subprocess.Popen(["sleep", "0.3"])
    ended, status = os.waitpid(-1, os.WUNTRACED)
    assert ended == pause.pid, f"the job is suspended again, or has ended: {status:#x}"
job.stdin.close()
assert job.wait() == 0
