"""How large reports get, and how long they take to make, from made-up runs.

python -m benchmarks.reports [RUNS]
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from joinbench.report.html.from_store import page_by_id
from joinbench.report.html.page import as_one_file, scripts
from joinbench.report.html.site import publish_site
from joinbench.store.database import Database
from tests.report.support import measured


def timed(what, work):
    start = time.process_time()
    result = work()
    print(f"{what}: {time.process_time() - start:.2f} CPU-seconds")
    return result


def main(folder, runs):
    print(f"Plotly and our script: {len(scripts(plots=True)) / 1e6:.1f} MB")
    large = Database(f"sqlite:///{folder}/large.db")
    record = measured(workers=256, tasks=100_000, times_s={"radix": 50.0})
    large.save(record)
    html = timed("256 workers, 100,000 tasks", lambda: as_one_file(page_by_id(large, None)[2]))
    print(f"  {len(html) / 1e6:.1f} MB")

    many, usual, site = Database(f"sqlite:///{folder}/many.db"), measured(), folder / "site"
    many.save(*(replace(usual, id=uuid4().hex) for _ in range(runs)))
    timed(f"A site of {runs:,} runs", lambda: publish_site(many, site))
    print(f"  {sum(path.stat().st_size for path in site.rglob('*')) / 1e6:.0f} MB")
    many.save(usual)
    timed("Again, with one more run", lambda: publish_site(many, site))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 2000)
