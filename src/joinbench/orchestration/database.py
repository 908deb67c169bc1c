"""Open the store, and put right what earlier commands left unfinished there and in Prefect."""

from collections.abc import Callable

from joinbench.store.database import Database
from joinbench.store.recovery import recover


def open_database(url: str | None, tell: Callable[[str], object]) -> Database:
    database = Database(url)
    crashed, messages = recover(database)
    for message in messages:
        tell(message)
    for record in crashed:
        from joinbench.orchestration import run_states, server

        # A private server marks its own flow run, before it follows the flow.
        if record.flow_run_id and server.configured_url():
            try:
                run_states.mark_killed(record.id)
            except Exception as error:
                tell(f"Prefect may still show it as running: {type(error).__name__}.")
    return database
