"""Probes a template, fits requests to it, and finds the turns in what it writes."""
