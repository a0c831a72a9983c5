"""Importing this module registers the device `sim`, as importing a vendor's package does theirs."""

from torch_conform.sim.backend import register

register()
