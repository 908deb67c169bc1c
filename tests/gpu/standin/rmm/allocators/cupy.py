import _machine

import rmm


def rmm_cupy_allocator(size_bytes):
    return _machine.Lease(rmm.mr.get_current_device_resource()._change, size_bytes)
