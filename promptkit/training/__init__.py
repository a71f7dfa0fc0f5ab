"""Turns data sets into training samples."""
