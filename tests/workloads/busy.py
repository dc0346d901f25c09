"""Keeps CPython busy, in the interpreter and in its C modules, for some CPU seconds."""

import json
import re
import sys
import time


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


while time.process_time() < float(sys.argv[1]):
    text = json.dumps({str(n): [fibonacci(12), n / 3] for n in range(200)})
    sorted(re.findall(r"\d+", text), key=lambda digits: -int(digits))
    json.loads(text)
