"""Checks a model's operator calls by replaying each on the CPU."""
