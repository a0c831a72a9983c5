"""The models, programs and races that the shipped suites run, and the checks of each."""
