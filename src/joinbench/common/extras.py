"""Back ends are optional extras. This says which one is missing, without importing any."""

from importlib.util import find_spec


def missing_extra(purpose: str, extra: str, *modules: str) -> list[str]:
    """The fault to report if `purpose` needs modules that are not installed here."""
    missing = [module for module in modules if find_spec(module) is None]
    if not missing:
        return []
    return [f"{purpose} needs {', '.join(missing)}: install joinbench with the extra {extra}."]
