"""What starts the flows: in this process for a command or a script, or as a service."""

import joinbench.orchestration  # noqa: F401 (it sets what Prefect reads as it is imported)
