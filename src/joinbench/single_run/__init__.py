"""A run's stages, without Prefect."""
