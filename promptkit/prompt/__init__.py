"""Turns a rendering into a `Prompt`."""
