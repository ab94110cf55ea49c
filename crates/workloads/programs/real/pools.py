import asyncio, ctypes, hashlib, json, multiprocessing, signal, subprocess, zlib
from concurrent.futures import ThreadPoolExecutor


def digest(count):
    return hashlib.sha256(zlib.compress(json.dumps(list(range(count))).encode())).hexdigest()


async def shout(word):
    child = await asyncio.create_subprocess_exec("tr", "a-z", "A-Z", stdin=-1, stdout=-1)
    return await child.communicate(word)


with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(digest, [1, 2]))
print(list(ThreadPoolExecutor(3).map(digest, range(50000, 50006))))
print(asyncio.run(shout(b"child")), subprocess.run("kill $$", shell=True).returncode)

numbers = (ctypes.c_int * 999)(*(n * 7919 % 1009 for n in range(999)))
order = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.POINTER(ctypes.c_int)] * 2)(lambda a, b: a[0] - b[0])
ctypes.CDLL(None).qsort(numbers, 999, 4, order)
print(numbers[::100])

ticks = []
signal.signal(signal.SIGPROF, lambda *_: ticks.append(1))
signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
while len(ticks) < 10:
    digest(1000)
signal.setitimer(signal.ITIMER_PROF, 0)
