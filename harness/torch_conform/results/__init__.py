"""What a run produces and how it is judged. Never imports torch."""
