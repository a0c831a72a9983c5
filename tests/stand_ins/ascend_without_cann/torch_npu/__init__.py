"""Stands in for torch_npu on a machine without CANN, where it makes `import torch` raise."""

raise ImportError("libhccl.so: cannot open shared object file: No such file or directory")
