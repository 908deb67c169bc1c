"""Reach files through fsspec, on a disk or in an object store."""

from typing import IO, Any

from fsspec import AbstractFileSystem, url_to_fs


def file_system(location: str) -> tuple[AbstractFileSystem, str]:
    fs, path = url_to_fs(location)
    # A process keeps one file system for each store, and that keeps every listing for good.
    fs.invalidate_cache()
    return fs, path


def open_file(fs: AbstractFileSystem, path: str, **options: Any) -> IO[bytes]:
    """By default s3fs fetches 50 MiB more than each read asks for."""
    stream: IO[bytes] = fs.open(path, block_size=2**20, **options)
    return stream
