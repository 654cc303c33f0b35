"""The insides of Beam's readers and writers for S3, GCS, Azure and HDFS."""

import io
from contextlib import closing
from functools import cache, partial
from typing import Any

from apache_beam.io.aws import s3io
from apache_beam.io.filesystemio import DownloaderStream
from apache_beam.utils import retry

from cybertron_transforms.compat.probes import probe


def without_read_ahead(file: Any) -> Any:
    """The stream under an open remote file, made to download only what it is asked for."""
    raw = getattr(file, "raw", None)
    if isinstance(file, io.BufferedReader) and isinstance(raw, DownloaderStream):
        downloader = getattr(raw, "_downloader", None)
        is_s3 = type(downloader) is s3io.S3Downloader and s3_transfers
        if is_s3 and hasattr(downloader._client, "client"):  # type: ignore[union-attr]
            downloader.get_range = partial(_get_s3_range, downloader)  # type: ignore[union-attr]
        return raw
    if hasattr(file, "_blob") and hasattr(file, "_chunk_size"):  # GCS
        file._chunk_size = 1
    return file


@retry.with_exponential_backoff(num_retries=4, initial_delay_secs=0.5)
def _get_s3_range(downloader: Any, start: int, end: int) -> bytes:
    """Beam asks for all the rest of the object, and the server sends until we hang up."""
    place = {"Bucket": downloader._bucket, "Key": downloader._name}
    response = downloader._client.client.get_object(**place, Range=f"bytes={start}-{end - 1}")
    with closing(response["Body"]) as body:
        if data := body.read(end - start):
            return bytes(data)
    raise OSError(f"The download of {place} ended at byte {start}.")


@cache
def allow_empty_s3_objects() -> None:
    """Has Beam upload one empty part for an empty file. S3 refuses an upload with no part."""
    finish = s3io.S3Uploader.finish

    def finish_with_a_part(uploader: Any) -> None:
        if s3_transfers and not (uploader.parts or uploader.buffer):
            uploader._write_to_s3(b"")
        finish(uploader)

    s3io.S3Uploader.finish = finish_with_a_part


@probe("how S3 objects are read and written")
def s3_transfers() -> bool:
    from unittest.mock import Mock  # Only jobs that use S3 pay for the import.

    client = Mock()
    reader, writer = s3io.S3Downloader(client, "s3://a/b", 1), s3io.S3Uploader(client, "s3://a/b")
    writer._write_to_s3(b"")
    is_read = (reader._client, reader._bucket, reader._name) == (client, "a", "b")
    return is_read and len(writer.parts) == 1 and writer.buffer == b""
