"""Runs Jinja, and keeps the origin of every character. Knows nothing of ids."""
