"""Tell from its content what a file is, and read its runs."""

import re
from pathlib import PurePosixPath

from joinbench.common.files import text_of
from joinbench.measure.records import RunRecord
from joinbench.sharing import dask_cuda_console, dask_cuda_files, json_export, pangeo
from joinbench.sharing.locations import FoundFile
from joinbench.sharing.untrusted import BadFile, harmless, parse_json, rewritten
from joinbench.sharing.validation import first_fault

MOST_BYTES_OF_OTHER_TOOLS = 2**26
_AGAIN = "To move runs, use joinbench export in its own format."
_UNKNOWN = (
    "this is not a joinbench export, a result of dask-cuda's merge benchmark, or one of Pangeo's "
    "CSV files."
)


def read(file: FoundFile) -> tuple[list[RunRecord], int]:
    """Its runs, which are safe to store and show, and how many samples it merely repeats."""
    text = _text(file)
    is_json = re.match(r'\s*(\{\s*["}\']|\[\s*[{\]])', text)
    is_lines = is_json and re.match(r'\s*\{[^\n]*"wall_clock"', text[:100_000])
    document = parse_json(text) if is_json and not is_lines else None
    if isinstance(document, dict) and document.get("format") == json_export.FORMAT:
        version, document = document.get("version"), None
        return rewritten(json_export.read(text, version), harmless), 0
    if len(text) > MOST_BYTES_OF_OTHER_TOOLS:
        raise BadFile(f"the limit for other tools' files is {MOST_BYTES_OF_OTHER_TOOLS >> 20} MiB.")
    repeated = 0
    if is_lines:
        runs = dask_cuda_files.read_lines(text)
    elif isinstance(document, dict) and "wallclock" in document:
        runs = [dask_cuda_files.read_columns(text, document, file.companion)]
    elif not is_json and (header := pangeo.find_header(text)):
        runs, repeated = pangeo.read(text, header, PurePosixPath(file.path).name)
    elif is_json or not (runs := dask_cuda_console.read(text)):
        is_summary = re.search(r'"samples_s"|run_id"?,', text[:100_000])
        raise BadFile(f"this holds only a summary. {_AGAIN}" if is_summary else _UNKNOWN, 1)
    for run in (runs := rewritten(runs, harmless)):
        if fault := first_fault(run):
            raise BadFile(f"{'.'.join(map(str, fault[0]))}: {fault[1]}.")
    return runs, repeated


def _text(file: FoundFile) -> str:
    try:
        text = text_of(file.content())
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        fault = "this is not UTF-8 text. Save it as UTF-8, and pack it with gzip or not at all."
        is_table = error.object.startswith(b"PAR1")
        raise BadFile(f"Parquet is for analysis. {_AGAIN}" if is_table else fault, line) from None
    if not text.strip():
        raise BadFile("it is empty.")
    # What was pasted from an issue or a chat keeps its fences.
    return re.sub(r"(?m)^```\w*$", "", text) if "```" in text else text
