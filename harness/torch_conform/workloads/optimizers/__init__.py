"""The optimizers of `torch.optim` that the suite runs, and the check of each step."""
