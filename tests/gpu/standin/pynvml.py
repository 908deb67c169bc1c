"""A stand-in for NVML: what joinbench, Dask and dask-cuda ask of it. A handle is a `Card`."""

from types import SimpleNamespace

import _machine


class NVMLError(Exception):
    pass


NVMLError_DriverNotLoaded = type("NVMLError_DriverNotLoaded", (NVMLError,), {})
NVMLError_LibraryNotFound = type("NVMLError_LibraryNotFound", (NVMLError,), {})
NVMLError_NotSupported = type("NVMLError_NotSupported", (NVMLError,), {})
NVMLError_Unknown = type("NVMLError_Unknown", (NVMLError,), {})
_openings = 0


def nvmlInit():
    global _openings
    if not _machine.cards():
        raise NVMLError_DriverNotLoaded("Driver Not Loaded")
    _openings += 1


def nvmlShutdown():
    global _openings
    _cards()
    _openings -= 1


def _cards():
    if not _openings:
        raise NVMLError("Uninitialized")
    return _machine.cards()


def _find(wanted, key):
    for index, card in enumerate(_cards()):
        if key(index, card) == (wanted.decode() if isinstance(wanted, bytes) else wanted):
            return card
    raise NVMLError("Not Found")


def nvmlDeviceGetCount():
    return len(_cards())


def nvmlDeviceGetHandleByIndex(index):
    return _find(index, lambda index, _: index)


def nvmlDeviceGetHandleByUUID(uuid):
    return _find(uuid, lambda _, card: card.uuid)


def nvmlDeviceGetHandleByPciBusId(bus_id):
    return _find(bus_id, lambda _, card: card.bus_id)


def nvmlDeviceGetUUID(handle):
    return handle.uuid


def nvmlDeviceGetName(handle):
    return _machine.MODEL


def nvmlSystemGetDriverVersion():
    return _machine.DRIVER


def nvmlDeviceGetMemoryInfo(handle):
    return SimpleNamespace(total=handle.total, free=handle.free, used=handle.total - handle.free)


def nvmlDeviceGetUtilizationRates(handle):
    return SimpleNamespace(gpu=0)


NVML_COMPUTEMODE_EXCLUSIVE_PROCESS = 3


def nvmlDeviceGetComputeMode(handle):
    return NVML_COMPUTEMODE_EXCLUSIVE_PROCESS if _machine.EXCLUSIVE else 0


NVML_CLOCK_SM = 1
NVML_MEMORY_ERROR_TYPE_CORRECTED, NVML_MEMORY_ERROR_TYPE_UNCORRECTED = 0, 1
NVML_VOLATILE_ECC = 0


def nvmlDeviceGetClockInfo(handle, kind):
    return 1200


def nvmlDeviceGetMaxClockInfo(handle, kind):
    return 1980


def nvmlDeviceGetCurrentClocksEventReasons(handle):
    return 0x1 | 0x4


def nvmlDeviceGetEccMode(handle):
    return [1, 1]


def nvmlDeviceGetTotalEccErrors(handle, kind, counter):
    if kind == NVML_MEMORY_ERROR_TYPE_UNCORRECTED:
        raise NVMLError_NotSupported("Not Supported")
    return 3


def nvmlDeviceGetCpuAffinity(handle, words):
    return [2**64 - 1] * words
