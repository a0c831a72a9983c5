"""Makes inputs, computes references, and decides whether numbers agree. All on the CPU."""
