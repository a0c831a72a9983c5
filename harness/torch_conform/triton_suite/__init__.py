"""The Triton suite's calls: how its tables become kernels, and the kernels that it generates."""
