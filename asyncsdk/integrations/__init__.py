"""Web frameworks, notebooks and other hosts. Each module needs the extra of its name."""
