"""The same as gaps.c, under 20 different Python functions."""
import sys
from time import perf_counter


def level0() -> float:
    seconds, lost, last = float(sys.argv[1]), 0.0, perf_counter()
    end = last + seconds
    while (time := perf_counter()) < end:
        lost += time - last if time - last > 2e-6 else 0
        last = time
    return 100 * lost / seconds


for depth in range(1, 20):
    exec(f"def level{depth}(): return level{depth - 1}()")
sys.stdout.write(f"{globals()['level19']()}\n")
