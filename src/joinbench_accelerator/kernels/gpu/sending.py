"""How Dask moves and spills objects that hold CuPy arrays.

Pickling a CuPy array copies it to the host. Here each becomes a frame of its own, which UCX takes
from the device as it is. Only TCP and spilling go through the host.
"""

import io
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from distributed.protocol import dask_deserialize, dask_serialize, deserialize, serialize
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize

from joinbench_accelerator.columns import Array
from joinbench_accelerator.kernels.gpu.memory import OnDevice, arrays, received, to_device


class HoldsBuffers(OnDevice):
    """Those on the device `cpu` are left to Dask's own pickling."""


def _dumps(
    family: str, as_frame: Callable[[Array], Any], value: HoldsBuffers
) -> tuple[dict[str, Any], list[Any]]:
    if value.device == "cpu":
        raise NotImplementedError
    array_type, frames, stream = arrays().ndarray, list[Any](), io.BytesIO()

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> tuple[Any, ...] | None:
            first = len(frames)
            if isinstance(part, array_type):
                frames.extend([as_frame(part.view(np.uint8))] if len(part) else [])
                return first, len(frames), part.dtype.str
            if type(part).__module__.startswith("cudf") and hasattr(part, "iloc"):
                header, parts = serialize(part, serializers=(family, "pickle"), on_error="raise")
                frames.extend(parts)
                return first, len(frames), header
            return None

    Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
    return {}, [stream.getvalue(), *frames]


def _loads(_: dict[str, Any], frames: list[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: tuple[int, int, Any]) -> Any:
            first, last, kind = place
            parts = frames[1 + first : 1 + last]
            if not isinstance(kind, str):
                return deserialize(kind, parts)
            return _as_array(parts[0]).view(kind) if parts else arrays().empty(0, kind)

    return Unpickler(io.BytesIO(frames[0])).load()


def _as_array(frame: Any) -> Array:
    is_on_device = hasattr(frame, "__cuda_array_interface__")
    return to_device(frame if is_on_device else np.frombuffer(frame, np.uint8))


cuda_serialize.register(HoldsBuffers, partial(_dumps, "cuda", lambda array: array))
cuda_deserialize.register(HoldsBuffers, _loads)
dask_serialize.register(HoldsBuffers, partial(_dumps, "dask", lambda array: array.get().data))
dask_deserialize.register(HoldsBuffers, partial(received, _loads))
