"""These tests need neither vLLM nor PyTorch, so that they can run on every Python."""
