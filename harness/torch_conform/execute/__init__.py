"""The executors, which make a call on a device and watch the memory round it."""
