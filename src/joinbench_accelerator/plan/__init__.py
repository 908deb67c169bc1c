"""Every decision, as pure functions: sizes go in, and a plan comes out."""
