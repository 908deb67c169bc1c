"""Results for people to read. `description`, `verdict`, `tables`, `sweeps`, `series` and `tuning`
put them into words once. `terminal` and `html` lay those out.
"""
