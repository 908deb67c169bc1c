"""Two tables, joined."""
