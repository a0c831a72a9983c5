"""One module for each command: its docstring is its help, then `add_arguments` and `main`."""
