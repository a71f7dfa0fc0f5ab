"""Wires the stages together."""
