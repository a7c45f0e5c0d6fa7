"""What `batch` writes: the `columns` of a row, the `formats`, and the `file` that it replaces."""
