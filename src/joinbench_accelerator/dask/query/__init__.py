"""Whole queries: Dask's optimised expression to our operators, and their stages to tasks.

`hooks` receives a query from Dask's optimiser. `translation` gives each step as operators, or gives
a reason. `takeover` chooses the subtrees, `plan.planner` makes their stages, and `operators` runs
those on the workers.
"""
