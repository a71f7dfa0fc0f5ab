"""`promptkit serve`: the chat protocols in front of an engine that takes ids."""
