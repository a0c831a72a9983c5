"""triton-ascend installs over Triton's own files, whose metadata then gives another version."""

__version__ = "3.2.0"
