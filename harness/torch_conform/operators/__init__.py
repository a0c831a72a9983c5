"""The operator suite's tests: which there are, what each does with its calls, and its result."""
