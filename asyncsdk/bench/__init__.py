"""What `asyncsdk bench` runs: `timing` sends the `workloads` to the SDK and to `plain` vLLM."""
