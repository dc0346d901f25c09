"""Suspends and continues a job as a shell's Ctrl-Z and `fg` do. Its arguments come before the job's command."""
import os
import signal
import subprocess
import sys

job = subprocess.Popen(sys.argv[1:] + ["cat"], process_group=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
assert job.stdin and job.stdout
for _ in range(5):
    job.stdin.write(b"x")
    assert job.stdout.read(1) == b"x"
    os.killpg(job.pid, signal.SIGTSTP)
    assert os.WIFSTOPPED(os.waitpid(job.pid, os.WUNTRACED)[1])
    os.killpg(job.pid, signal.SIGCONT)
job.stdin.close()
status = os.waitpid(job.pid, os.WUNTRACED)[1]
assert status == 0, f"it is suspended again, or has failed: {status:#x}"
