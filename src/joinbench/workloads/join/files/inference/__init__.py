"""Types: `profile` each column, settle any `ambiguity`, and give both tables' `keys` one type."""
