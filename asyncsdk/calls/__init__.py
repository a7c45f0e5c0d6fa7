"""One call from start to end: its options, prompt, deadline, retries, validation and trace.

`Call` owns all of these. `Client.generate` drains a call, and `Stream` is a view of one.
"""
