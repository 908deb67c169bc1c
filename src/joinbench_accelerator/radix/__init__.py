"""The radix join's steps, each of which is the work of a task or a part of it."""
