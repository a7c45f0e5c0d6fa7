"""What is built from calls: a pool of examples, evaluation, and extraction from long documents."""
