"""A recording's name. It is checked before the job starts, and so without the spec's model."""

from joinbench.common.errors import BadInput
from joinbench.common.secrets import secrets_in


def checked_name(name: str, key: str) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()):
        raise BadInput(f"{key}: write one line of 1 to 200 characters.")
    if secrets_in(name):
        raise BadInput(f"{key}: it looks like a secret, and would be stored. Choose another.")
    return name
