"""One module for each command. A function's docstring is the command's help."""
