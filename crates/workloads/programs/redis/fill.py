"""fill.py keep|thin COMMAND...: starts a Redis server on ./redis.sock, fills it with known data and shuts it down.

With `thin` it first deletes most of the keys again, and prints the server's own figure for its RSS.
"""

import socket
import subprocess
import sys
import time

FILL = [
    *(f"SET key:{n} {'v' * 200}" for n in range(50_000)),
    *(f"SET small:{n} value{n}" for n in range(50_000)),
    *(f"HSET hash:{n % 20} field:{n} {'h' * 100}" for n in range(20_000)),
    *(f"RPUSH list:{n % 10} {'l' * 100}" for n in range(20_000)),
    *(f"ZADD zset:{n % 4} {n} member:{n}" for n in range(20_000)),
    *(f"SADD set:{n % 4} member:{n}" for n in range(20_000)),
    *(f"EXPIRE key:{n} 9999" for n in range(10_000)),
    *(f"XADD stream * field {'s' * 50}" for n in range(10_000)),
]
THIN = [
    *(f"SET page:{n} {'p' * 400}" for n in range(200_000)),
    *(f"DEL page:{n}" for n in range(200_000) if n % 16),
]

server = subprocess.Popen(sys.argv[2:], stdout=subprocess.DEVNULL)
with socket.socket(socket.AF_UNIX) as connection:

    def send(*commands: str) -> None:
        connection.sendall("".join(f"{command}\r\n" for command in commands).encode())

    while connection.connect_ex("redis.sock") != 0:
        if server.poll() is not None:
            sys.exit("the server has ended before it listened")
        time.sleep(0.05)
    send("CLIENT REPLY OFF", *FILL)
    if sys.argv[1] == "thin":
        # The server renews its figure ten times a second.
        send(*THIN, "CLIENT REPLY ON", "BLPOP nothing 0.3", "INFO memory")
        lines = connection.makefile()
        print(next(line for line in lines if line.startswith("used_memory_rss:")).split(":")[1], end="")
    send("SHUTDOWN NOSAVE")
    sys.exit(server.wait())
