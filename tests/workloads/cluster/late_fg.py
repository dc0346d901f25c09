"""A shell whose `fg` comes just as its job is stopped for reading from the background. Its arguments come before the job."""
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

shell, terminal = pty.fork()
if shell:
    os.write(terminal, b"7\n")
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(shell, 0)[1]) != 7)

script = "echo $$; read code; exit $code"
job = subprocess.Popen(sys.argv[1:] + ["sh", "-c", script], process_group=0, stdout=subprocess.PIPE)
assert job.stdout
stat = Path(f"/proc/{int(job.stdout.readline())}/stat")
while stat.read_text().split()[2] != "T":
    time.sleep(0.001)
os.tcsetpgrp(0, job.pid)
# A shell continues only a job that it has seen stopped.
if os.waitpid(job.pid, os.WUNTRACED | os.WNOHANG)[0]:
    os.killpg(job.pid, signal.SIGCONT)
os._exit(os.waitpid(job.pid, os.WUNTRACED)[1] >> 8)
