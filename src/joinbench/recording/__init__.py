"""Record a job as it is, and store that as a run. `measure.steps` does the measuring."""
