"""fill.py COMMAND...: starts a Redis server on ./redis.sock, fills it with known data and shuts it down."""

import socket
import subprocess
import sys
import time

COMMANDS = [
    *(f"SET key:{n} {'v' * 200}" for n in range(50_000)),
    *(f"SET small:{n} value{n}" for n in range(50_000)),
    *(f"HSET hash:{n % 20} field:{n} {'h' * 100}" for n in range(20_000)),
    *(f"RPUSH list:{n % 10} {'l' * 100}" for n in range(20_000)),
    *(f"ZADD zset:{n % 4} {n} member:{n}" for n in range(20_000)),
    *(f"SADD set:{n % 4} member:{n}" for n in range(20_000)),
    *(f"EXPIRE key:{n} 9999" for n in range(10_000)),
    *(f"XADD stream * field {'s' * 50}" for n in range(10_000)),
    "SHUTDOWN NOSAVE",
]

server = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
with socket.socket(socket.AF_UNIX) as connection:
    while connection.connect_ex("redis.sock") != 0:
        if server.poll() is not None:
            sys.exit("the server has ended before it listened")
        time.sleep(0.05)
    connection.sendall("".join(f"{command}\r\n" for command in ["CLIENT REPLY OFF", *COMMANDS]).encode())
    sys.exit(server.wait())
