"""Batch scripts: shell `statements` hold `commands`, which `launchers` turn into `workers`."""
