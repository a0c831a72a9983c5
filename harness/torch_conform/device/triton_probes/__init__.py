"""The Triton programs that probe capabilities, each in a module whose import may fail."""
