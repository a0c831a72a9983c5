"""The sources of calls: each kind of input, made for any operator that it applies to."""
