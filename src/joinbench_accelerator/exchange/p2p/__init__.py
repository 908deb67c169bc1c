"""The exchange for tables that do not fit in memory, or that would take too many tasks to shuffle.

Workers pass rows to each other, hold a share of them and spill the rest. The scheduler sees a task
to each partition of the inputs and of the result.
"""
