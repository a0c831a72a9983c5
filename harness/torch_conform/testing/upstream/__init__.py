"""Support for existing tests, above all those that are written on `torch.testing._internal`.

Nothing here imports that package: it is slow, freezes flags and initialises drivers.
"""
