"""One module for each backend. Each names its compiler `COMPILER`."""
