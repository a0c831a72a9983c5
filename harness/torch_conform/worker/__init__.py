"""What runs in the child processes: the fork server, and the workers that it starts."""
