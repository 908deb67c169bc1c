"""The section `workload.files`: the user's own tables."""

from pydantic import Field

from joinbench.spec.section import Section
from joinbench.spec.units import Location, Names


class FilesSpec(Section):
    left: Location | None = None
    """A Parquet or CSV file, a folder, a glob or an fsspec URL."""
    right: Location | None = None
    # A field named `keys` would break dict(model), which Prefect calls on every parameter.
    columns: Names = Field(default=(), alias="keys")
    """The columns to join on."""
