"""Small helpers that several packages share, such as argument checks, retry pauses and threads."""
