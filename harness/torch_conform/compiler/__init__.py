"""What the `compile` suite is made of: its calls, and how they are packed into graphs."""
