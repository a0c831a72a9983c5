"""What the operator suite is made of. See docs/operators.md."""
