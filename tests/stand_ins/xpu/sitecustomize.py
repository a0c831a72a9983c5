"""Notes the environment as torch's libraries load, which is when XPU reads its variables."""

import os
import sys

WHEN_TORCH_LOADED = {}


class Finder:
    def find_spec(self, name, *_):
        if name == "torch._C":
            WHEN_TORCH_LOADED.update(os.environ)


sys.meta_path.insert(0, Finder())
