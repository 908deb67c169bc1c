"""Sweeps, comparisons and tuning: plain functions over runs."""
