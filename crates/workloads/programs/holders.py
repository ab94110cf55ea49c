"""Fills a dictionary and a list with known data, and exits without clearing them."""

import os

orders = {f"order {n}": {"id": n, "note": "x" * 200 + str(n)} for n in range(30_000)}
chunks = [bytes(1000 + n % 100) for n in range(10_000)]
os._exit(0)
