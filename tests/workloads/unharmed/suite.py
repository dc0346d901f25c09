"""Runs some of CPython's own tests, and prints each one's result in a fixed order."""
import io
import os
import signal
import sys
import unittest

signal.signal(signal.SIGINT, signal.default_int_handler)
# Some tests print times.
report = open(os.dup(1), "w")
os.dup2(2, 1)
tests = unittest.defaultTestLoader.loadTestsFromNames([f"test.{name}" for name in sys.argv[1:]])
result = unittest.TextTestRunner(stream=io.StringIO()).run(tests)
for kind, found in (("failed", result.failures + result.errors), ("skipped", result.skipped)):
    for name in sorted({str(test) for test, _ in found}):
        print(kind, name, file=report)
for test, trace in result.failures + result.errors:
    print(test, trace, file=sys.stderr)
print(result.testsRun, "tests", file=report, flush=True)
