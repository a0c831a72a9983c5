"""What tests are written with, and the pytest plugin that runs them on a device."""
