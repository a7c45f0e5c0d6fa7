import os
import subprocess
import sys

from asyncsdk.support import heap

HOLES = """
import mmap, pathlib, time
from asyncsdk.support import heap

def resident():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

blocks = [bytearray(b"x") * size for _ in range(50) for size in (2**22, 2**18)]
full = resident()
del blocks[::2]
assert resident() > full - 2**25
heap._TRIM_SECONDS = 0.01
heap.keep_trimmed()
while resident() > full - 2**27:
    time.sleep(0.01)
"""


def test_holes_in_the_heap_are_given_back():
    environment = os.environ | heap.VARIABLES
    subprocess.run([sys.executable, "-c", HOLES], env=environment, check=True, timeout=60)
