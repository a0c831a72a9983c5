"""Reports, each a pure function of a run. Never imports torch."""
