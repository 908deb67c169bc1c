"""Job arrays, which run a whole script once for each index."""

import re

_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::0*([1-9]\d{0,8}))?)?")


def array_size(text: str) -> tuple[int, int] | None:
    """How many jobs there are, and how many may run at once, of text such as ``1-9:2,12%4``."""
    # LSF has the indexes in brackets after the job's name.
    indexes, has_limit, limit = re.sub(r"^.*\[|]", "", text).partition("%")
    jobs = 0
    for part in indexes.split(","):
        if not (found := _RANGE.fullmatch(part.strip())):
            return None
        jobs += len(range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)))
    if not jobs or (has_limit and not re.fullmatch(r"\d{1,9}", limit)):
        return None
    return jobs, min(jobs, int(limit or 0) or jobs)
