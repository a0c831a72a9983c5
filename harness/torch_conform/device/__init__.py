"""The device under test: its adapter, capabilities, health and global settings."""
