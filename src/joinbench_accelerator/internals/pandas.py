"""What pandas holds behind a Series."""

import numpy as np
import pandas as pd


def is_writable(series: pd.Series) -> bool:
    """Whether it is known to take writes in place. pandas shows every array as read-only."""
    values = series._values
    if isinstance(values, pd.arrays.ArrowExtensionArray):
        return True
    parts = (getattr(values, name, values) for name in ("_ndarray", "_data", "_mask"))
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    return bool(arrays) and all(array.flags.writeable for array in arrays)
