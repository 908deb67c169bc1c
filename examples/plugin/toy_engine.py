"""An engine that is not Dask's: pandas, on the one worker that holds the clock."""

import pandas as pd

from joinbench import Answer, Engine, EngineEntry

ENTRY = EngineEntry("toy_engine:Pandas", needs={"cpu": ("pandas", "tzdata")})


class Pandas(Engine):
    runs_tasks = False

    def load(self) -> None:
        self.tables = [
            pd.concat(self.client.gather(futures)) for futures in self.problem.partitions
        ]

    def run(self) -> None:
        left, right = self.tables
        self.result = left.merge(right, on=list(self.problem.dataset.keys), how=self.problem.how)

    def answer(self) -> Answer:
        return self.problem.answer_of(self.result)
