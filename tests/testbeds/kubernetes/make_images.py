#!/usr/bin/env python3
"""Usage: make_images.py BUILT VENV OUTPUT. Make the testbed's images from what Buildah built.

    localhost/joinbench:1  infra/Dockerfile's, as it is
    localhost/operator:1   the same, running the Dask operator
    localhost/pause:1      its base, asleep
    localhost/dask:1       without joinbench, Prefect and our variables, like a stock image
    localhost/cuda:1       that, with VENV/cuda on the path: dask-cuda and the GPU stand-in
    localhost/old-dask:1   that, with VENV/old-dask on the path: an earlier Dask

A tar of OUTPUT is like `docker save`'s. The images share the one large layer.
"""

import hashlib
import json
import sys
import tarfile
from pathlib import Path

PACKAGES = "opt/python/lib/python3.11/site-packages"
NOT_IN_STOCK_IMAGE = (
    "joinbench",
    "joinbench_accelerator",
    "prefect",
    "prefect_dask",
    "pydantic",
    "sqlalchemy",
    "duckdb",
)
PAUSE = ("/bin/sh", "-c", "trap exit TERM; sleep 2147483647 & wait")
OPERATOR = ("kopf", "run", "-m", "dask_kubernetes.operator.controller")


def stock_layer(venv: Path, output: Path) -> str:
    """Gives the layer's digest, which is also its name in the folder."""
    path = output / "unfinished"
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as layer:
        # An empty .wh.NAME hides the NAME of the layers below.
        for name in NOT_IN_STOCK_IMAGE:
            layer.addfile(tarfile.TarInfo(f"{PACKAGES}/.wh.{name}"))
        for name in ("cuda", "old-dask"):
            layer.add(venv / name, name)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    path.rename(output / digest)
    return digest


def main(built: Path, venv: Path, output: Path) -> None:
    def name_of(blob: dict[str, str]) -> str:
        return blob["digest"].removeprefix("sha256:")

    output.mkdir(parents=True)
    manifest = json.loads((built / "manifest.json").read_text())
    ours = json.loads((built / name_of(manifest["config"])).read_text())["config"]
    whole = list(map(name_of, manifest["layers"]))
    for layer in whole:
        (output / layer).hardlink_to(built / layer)
    stock = [*whole, stock_layer(venv, output)]

    def plain(*variables: str) -> dict[str, object]:
        return {"Env": ["PATH=/opt/python/bin:/usr/bin", *variables], "WorkingDir": "/tmp"}

    images = {
        "joinbench": (whole, ours),
        "operator": (whole, ours | {"Entrypoint": OPERATOR, "Cmd": None}),
        "pause": (whole[:1], {"Entrypoint": PAUSE, "Env": ["PATH=/usr/bin"]}),
        "dask": (stock, plain()),
        "cuda": (stock, plain("PYTHONPATH=/cuda", "STANDIN_GPUS=1")),
        "old-dask": (stock, plain("PYTHONPATH=/old-dask")),
    }
    listing = []
    for name, (layers, settings) in images.items():
        config = {
            "architecture": "amd64",
            "os": "linux",
            "config": settings,
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer}" for layer in layers]},
        }
        (output / f"{name}.json").write_text(json.dumps(config))
        tag = f"localhost/{name}:1"
        listing.append({"Config": f"{name}.json", "RepoTags": [tag], "Layers": layers})
    (output / "manifest.json").write_text(json.dumps(listing))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
