"""What a job asks of its batch system, read from its directives, and what the nodes have."""
