"""How far a long study has come, kept on disk so that the same command can resume it."""

from hashlib import sha256
from typing import Generic, Self, TypeVar

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from joinbench.common import home
from joinbench.common.errors import BadInput
from joinbench.common.files import write_whole

T = TypeVar("T")


class Checkpoint(Generic[T]):
    """One for each `identity`. Only one process may have it open."""

    def __init__(self, command: str, identity: str, kind: type[T]) -> None:
        self._command, self._kind = command, TypeAdapter(kind)
        self._path = home.folder(command) / f"{sha256(identity.encode()).hexdigest()[:16]}.json"
        self._lock = FileLock(self._path.with_suffix(".lock"))

    def __enter__(self) -> Self:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise BadInput(
                f"The same {self._command} is going on already. Wait for that to end."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def read(self) -> T | None:
        if not self._path.exists():
            return None
        try:
            return self._kind.validate_json(self._path.read_bytes())
        except ValidationError:
            raise BadInput(f"{self._path} is damaged. Begin again with --restart.") from None

    def save(self, progress: T) -> None:
        write_whole(self._path, self._kind.dump_json(progress))

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)
