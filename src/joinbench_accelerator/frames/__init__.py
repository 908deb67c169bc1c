"""The edge: the frames of pandas or cuDF to columns, and back."""
