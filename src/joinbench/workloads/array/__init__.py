"""Pangeo's operations on an array."""
