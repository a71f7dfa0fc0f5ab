"""Checks what callers send."""
