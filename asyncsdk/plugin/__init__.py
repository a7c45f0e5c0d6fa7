"""The code that runs inside vLLM's core process and workers, and depends on vLLM's internals.

The engine's settings name these objects, which vLLM loads through `entry_points`:

- `scheduler.build_scheduler` installs the hook in the core. The hook connects `asyncsdk.decoding`
  to vLLM: `grammar` supplies the masks, and `drafts` the predicted tokens. `held_tokens` spares
  the host a message for each token that nobody streams.
- `lora.AdapterLoader` loads and checks LoRA adapters in each worker.
- `cpu.worker.TunedWorker` applies the fixes and speed-ups in `cpu`.

None of those internals is public API, so tests on a real engine exercise each piece.
"""
