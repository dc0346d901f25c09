"""So many threads that wake every few seconds. The first of them also computes."""
import random
import sys
import threading
import time


def doze():
    while True:
        time.sleep(2 + 2 * random.random())


def oldest():
    everyone_runs.wait()
    while True:
        sum(range(100_000))
        time.sleep(0.01)


everyone_runs = threading.Event()
threading.stack_size(256 << 10)
threading.Thread(target=oldest, daemon=True).start()
for _ in range(int(sys.argv[1])):
    threading.Thread(target=doze, daemon=True).start()
everyone_runs.set()
open("ready", "w").close()
threading.Event().wait()
