"""The `promptkit` command."""
