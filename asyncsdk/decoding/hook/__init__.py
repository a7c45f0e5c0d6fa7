"""Every use of vLLM inside its core process and its workers.

None of it is public API, so the tests on the real engine exercise each piece.
"""
