"""Small helpers that several packages share: argument checks, retry pauses and threads."""
