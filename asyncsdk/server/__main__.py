"""`python -m asyncsdk.server` is `asyncsdk serve`."""

import sys

from asyncsdk.server.command import serve

if __name__ == "__main__":
    serve(sys.argv[1:])
