"""Runs one test on several ranks. `case` is the entry point; `main` and `session` run in a rank."""
