"""Downloading one file, and keeping it only once it has been checked."""

import csv
import gzip
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from barnacle.display import progress_bar
from barnacle.errors import InputError
from barnacle.io.files import replacing

_RETRY_COUNT = 5
_RETRY = Retry(
    total=_RETRY_COUNT,
    connect=3,  # so that a machine without a network fails after 6 s of backoff, not 30 s
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=1,
    retry_after_max=600,
    raise_on_status=False,  # raise_for_status reports the last status instead
)
_TIMEOUT_SECONDS = (15, 60)  # connect, read


class RemoteFileNotFoundError(InputError):
    """The server responded with HTTP 404."""


def download_file(url: str, path: Path, show_progress: bool = False) -> None:
    """Write the body of `url` to `path`, retrying transient failures. `show_progress` displays a progress bar."""
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        try:
            _stream_to_file(session, url, path, show_progress)
        except requests.RequestException as error:
            if error.response is not None and error.response.status_code == 404:
                raise RemoteFileNotFoundError(f"{url}: not found") from error
            raise InputError(f"{url}: {error}") from error


def _stream_to_file(session: requests.Session, url: str, path: Path, show_progress: bool) -> None:
    # Retry covers a streamed request only up to the response headers, so an interrupted body is restarted here.
    for attempt_index in range(_RETRY_COUNT + 1):
        with session.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            total_kilobytes = int(response.headers.get("Content-Length", 0)) // 1000
            try:
                with path.open("wb") as file, progress_bar("kB", total_kilobytes, show_progress) as show:
                    for chunk in response.iter_content(2**16):
                        file.write(chunk)
                        show(response.raw.tell() // 1000, url)
                return
            except requests.RequestException:
                if attempt_index == _RETRY_COUNT:
                    raise


def content(url: str) -> bytes:
    with TemporaryDirectory() as scratch:
        download_file(url, Path(scratch, "file"))
        return Path(scratch, "file").read_bytes()


def compressed(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=4, mtime=0)


def checking[Result](url: str, path: Path, check: Callable[[Path], Result]) -> Result:
    """Read a downloaded file, and name its source, not its scratch path, if that fails."""
    try:
        return check(path)
    except InputError as error:
        raise InputError(str(error).replace(str(path), url)) from error


def read_catalogue(name: str) -> list[dict[str, str]]:
    """One of this package's tables of what to fetch."""
    with Path(__file__).with_name(name).open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def write_family_list(path: Path, rows: Sequence[Mapping[str, str]]) -> None:
    with replacing(path) as scratch, scratch.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
