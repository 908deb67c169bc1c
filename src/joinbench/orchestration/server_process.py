"""The process of our own Prefect server, which lasts as long as its parent.

Prefect's own temporary server is not used: it outlives a killed flow, loses task records at exit,
and races its migrations when two runs start together.
"""

import gc
import os
import shutil
import socket
import threading
import time
from itertools import product
from pathlib import Path

from filelock import FileLock

from joinbench.common.child import Parent

_LAST_EVENTS_S = 1.0


def main() -> None:
    parent = Parent()
    os.umask(0o077)
    folder, port = Path(parent.settings["folder"]), parent.settings["port"]
    # Prefect reads settings from files in the current folder too.
    os.chdir(folder)
    gc.disable()  # As in `without_collecting`, until the server is up.
    import uvicorn
    from prefect.server.api.server import create_app

    from joinbench.internals.prefect_server import lock_before_reading, suit_file_system

    lock_before_reading()
    suit_file_system(folder)
    app = create_app(ephemeral=port is None, final=True)
    # The UI under /v2 asks for its icons of states at /, where a Prefect under 3.10 has another.
    for icon, older_ui in product(folder.glob("ui/v2/*.svg"), folder.glob("ui/v1")):
        shutil.copy(icon, older_ui)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
    listener = socket.create_server(("127.0.0.1", port or 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"

    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with FileLock(folder / "start.lock"):
        _discard_half_made_database(folder)
        thread.start()
        while not server.started:
            if not thread.is_alive():
                raise SystemExit(1)
            time.sleep(0.02)
        (folder / "migrated").touch()
    gc.freeze()
    gc.enable()
    parent.announce(url)
    parent.gone.wait()
    try:
        if parent.was_killed:
            _mark_killed(url, parent.settings["run_id"])
    finally:
        server.should_exit = True
        thread.join()
    os._exit(0)


def _discard_half_made_database(folder: Path) -> None:
    """A first start that was killed leaves one, with no run in it yet."""
    if not (folder / "migrated").exists():
        for file in folder.glob("prefect.db*"):
            file.unlink()


def _mark_killed(url: str, run_id: str) -> None:
    """No later command could: this server will be gone."""
    from prefect import settings

    from joinbench.orchestration import run_states

    time.sleep(_LAST_EVENTS_S)
    password = os.environ["PREFECT_SERVER_API_AUTH_STRING"]
    with settings.temporary_settings({"api.url": url, "api.auth_string": password}):
        run_states.mark_killed(run_id)


if __name__ == "__main__":
    main()
