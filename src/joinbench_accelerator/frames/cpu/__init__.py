"""pandas' frames."""
