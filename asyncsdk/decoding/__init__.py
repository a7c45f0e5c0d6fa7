"""Decides which tokens a model may write next, and predicts which ones it will.

This package imports no vLLM. `asyncsdk.plugin` runs it inside vLLM's core process.

For each request:

1. `router` picks one of the `backends`, and compiles the constraint through the `cache`.
2. A `guide.Guide` wraps the backend's matcher, and fills the token mask before each step. It adds
   the rules that all backends share, with the help of `text_state`, `preamble` and `bans`.
3. Under `on_limit="close"`, `closing` narrows the mask so that the output ends within
   `max_tokens`. `endings` finds the short completions that this needs.
4. `drafts` proposes several tokens at a time, which the model verifies in one step.

`vocabulary` holds the tokenizer's data for all of these, and `tokenizers` reads it. `offline` runs
steps 1 and 2 with no model, for `asyncsdk explain` and `testing.writable`.
"""
