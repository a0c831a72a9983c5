"""The Triton programs that the suites run. Importing any module here imports Triton."""
