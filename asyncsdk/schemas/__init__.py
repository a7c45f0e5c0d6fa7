"""What the caller wants: constraints, their rewriting and their validation. No I/O."""
