import os
import subprocess
import sys

from asyncsdk.support import heap

HOLES = """
import time, psutil
from asyncsdk.support import heap

blocks = [bytearray(b"x") * size for _ in range(50) for size in (2**22, 2**18)]
full = psutil.Process().memory_info().rss
del blocks[::2]
assert psutil.Process().memory_info().rss > full - 2**25
heap._TRIM_SECONDS = 0.01
heap.keep_trimmed()
while psutil.Process().memory_info().rss > full - 2**27:
    time.sleep(0.01)
"""


def test_holes_in_the_heap_are_given_back():
    environment = os.environ | heap.VARIABLES
    subprocess.run([sys.executable, "-c", HOLES], env=environment, check=True, timeout=60)
