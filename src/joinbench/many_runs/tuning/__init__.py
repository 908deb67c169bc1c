"""Find good settings by measuring: what to vary, in what order, and whether the gain is real."""
