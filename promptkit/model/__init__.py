"""Reads a model's files into one description, whatever their format."""
