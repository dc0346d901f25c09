"""Signals a command in every way that a user or a batch system does, and prints what the command and its shell saw.

The arguments are a recorder to put before the command. What is printed must be the same without one.
"""
import os
import pty
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

RECORDER: list[str] = sys.argv[1:]
# It writes a byte for each signal, and ends at SIGALRM.
LISTENER: str = """
import os, signal, sys
if len(sys.argv) > 1: os.setpgid(0, 0)
for number in (1, 2, 3, 10, 12, 15, 28, 40): signal.signal(number, lambda *_: None)
signal.signal(signal.SIGALRM, lambda *_: os._exit(5))
signal.alarm(90)
signal.set_wakeup_fd(os.open('got', os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK))
open('pid.new', 'w').write(str(os.getpid())); os.rename('pid.new', 'pid')
while True: signal.pause()
"""


def eventually(is_so: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def got() -> list[int]:
    return [number for number in Path("got").read_bytes() if number != signal.SIGALRM]


def listener(*arguments: str) -> list[str]:
    Path("pid").unlink(missing_ok=True)
    return [*RECORDER, sys.executable, "-c", LISTENER, *arguments]


def state(pid: int) -> str:
    return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0]


def mark(job: int) -> None:
    """Sends a signal to the recorder alone. When that has come, so has any that it passed on before."""
    marks = got().count(signal.SIGUSR2)
    os.kill(job, signal.SIGUSR2)
    eventually(lambda: got().count(signal.SIGUSR2) > marks)


def signal_each(job: int, senders: list[Callable[[], object]]) -> None:
    eventually(Path("pid").exists)
    for send in senders:
        before = len(got())
        send()
        eventually(lambda: len(got()) > before)
        mark(job)


def end(job: int) -> None:
    os.kill(job, signal.SIGALRM)
    print(got(), os.waitstatus_to_exitcode(os.waitpid(job, 0)[1]))


def signal_all(job: int, number: int) -> None:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if os.getsid(int(pid)) == job:
                os.kill(int(pid), number)
        except ProcessLookupError:
            pass


def from_outside(*arguments: str) -> None:
    job = os.posix_spawnp(listener()[0], listener(*arguments), os.environ, setsid=not arguments, **({"setpgroup": 0} if arguments else {}))
    ways = (os.kill, os.killpg) if arguments else (os.kill, os.killpg, signal_all)
    signal_each(job, [lambda send=send, number=number: send(job, number) for send in ways for number in (1, 2, 3, 10, 15, 40)])
    end(job)


def from_terminal() -> None:
    command = listener()
    job, terminal = pty.fork()
    if not job:
        os.execvp(command[0], command)
    signal_each(job, [lambda key=key: os.write(terminal, key) for key in (b"\x03", b"\x1c", b"\x03")])
    end(job)


def suspended() -> None:
    job = os.posix_spawnp(listener()[0], listener(), os.environ, setpgroup=0)
    eventually(Path("pid").exists)
    command = int(Path("pid").read_text())
    for target, number in ((-job, signal.SIGTSTP), (job, signal.SIGTSTP), (command, signal.SIGSTOP)):
        os.kill(target, number)
        print("stopped by", os.WSTOPSIG(os.waitpid(job, os.WUNTRACED)[1]), state(command))
        os.kill(target, signal.SIGCONT)
        mark(job)
    end(job)


def inherited() -> None:
    def prepare() -> None:
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])

    for before in (None, prepare):
        done = subprocess.run([*RECORDER, "grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"], preexec_fn=before, stdout=subprocess.PIPE)
        # The C library has two signals of its own.
        print([hex(int(word, 16) & ~(3 << 31)) for word in done.stdout.split()[1::2]], done.returncode)
    for number in (2, 9, 15):
        print(subprocess.run([*RECORDER, "sh", "-c", f"kill -{number} $$"]).returncode)


for number in (signal.SIGINT, signal.SIGQUIT):
    signal.signal(number, signal.SIG_DFL)
from_outside()
from_outside("in a group of its own")
from_terminal()
suspended()
inherited()
