"""Turns messages into tokens, for the embedded engine, the server and `tune` alike.

`renderer.py` extends vLLM's renderer. It learns what a template does from `chat_templates.py`, and
keeps a message from forging a turn with `control_tokens.py`. `prompts.py` renders a `Request`
through it, and `weightless.py` does so with no engine.
"""
