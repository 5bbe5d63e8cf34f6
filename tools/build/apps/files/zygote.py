"""Imports its modules once, then forks workers that use them: `zygote.py WORKERS`.

Prints the samples that the bundled `bench` would.
"""

import base64
import collections
import decimal
import hashlib
import json
import os
import re
import statistics
import sys
import time
import zlib

BATCHES = 5


def work(number: int) -> int:
    """Answers one small request, with a byte that depends on every step."""
    request = json.loads(json.dumps({"words": f"to be or not to be {number}"}))
    counts = collections.Counter(re.findall(r"\w+", request["words"]))
    mean = statistics.mean(decimal.Decimal(n) for n in counts.values())
    reply = base64.b64encode(zlib.compress(f"{counts} {mean}".encode()))
    return hashlib.sha256(reply).digest()[0]


def launch(number: int) -> int:
    pid = os.fork()
    if pid == 0:
        os._exit(work(number))
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main() -> None:
    workers = int(sys.argv[1])
    expected = [work(number) for number in range(workers)]
    for batch in range(1 + BATCHES):
        start = time.monotonic_ns()
        answers = [launch(number) for number in range(workers)]
        elapsed = time.monotonic_ns() - start
        if answers != expected:
            sys.exit(f"the workers answered {answers}, not {expected}")
        if batch > 0:
            print(f"time per worker\tns\t{elapsed / workers}")
    print(f"checksum\tchecksum\t{zlib.crc32(bytes(expected))}")


main()
