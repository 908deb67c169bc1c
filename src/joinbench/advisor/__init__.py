"""Explain and check cluster settings without starting anything. `explain.explain` is the way in."""
