"""Guided decoding. All but `wire` runs inside vLLM's core process."""
