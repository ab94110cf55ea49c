"""Parses many documents on four threads, keeps a few, and prints its RSS in bytes as it exits."""

import ctypes
import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor


def work(seed: int) -> list:
    text = json.dumps([{"id": n, "tags": [str(n + seed)] * 3, "body": "x" * (n % 1500)} for n in range(20_000)])
    return json.loads(text)[::50]


with ThreadPoolExecutor(4) as pool:
    kept = list(pool.map(work, range(8)))
# Python's join returns before a thread has ended, and glibc may trim the thread's arena as it does.
while len(os.listdir("/proc/self/task")) > 1:
    time.sleep(0.01)
libc = ctypes.CDLL(None)
with open("/proc/self/smaps_rollup") as file:
    print(int(re.findall(r"Rss: +(\d+)", file.read())[0]) << 10, flush=True)
libc.exit(0)
