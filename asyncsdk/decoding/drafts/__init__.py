"""Guesses at the next tokens. The model verifies each, so a bad guess costs only time."""
