"""Many rows at batch speed: `map` and `chain`, and their checkpoints."""
