"""The HTML pages. Each is one file that works offline, made from `templates/` and `scripts/`."""
