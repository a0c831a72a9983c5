"""A simulated device: a PrivateUse1 back end in pure Python, in which faults can be planted."""
