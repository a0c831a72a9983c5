"""Notes the distinct calls of any program, and makes each again as a test."""
