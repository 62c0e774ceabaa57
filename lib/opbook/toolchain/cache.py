"""The build cache: where it is, and how an entry is made once, whole, by one builder."""

import hashlib
import os
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from opbook.toolchain.errors import BuildError


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def _home_cache() -> Path | None:
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME") or default).expanduser()
    except RuntimeError:  # a user with no home folder, as in some containers
        return None
    folder = base / "torch_extensions" / "opbook"
    return folder if _is_writable(folder) else None


def _private_temporary_cache() -> Path | None:
    try:
        folder = Path(tempfile.gettempdir()) / f"opbook-{os.getuid()}"
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    # Libraries are loaded from here, so a folder that another user can write to will not do.
    private = status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700
    return folder if private and _is_writable(folder) else None


def cache_root() -> Path:
    """Return a writable folder for builds: under `TORCH_EXTENSIONS_DIR`, home, or `TMPDIR`."""
    if named := os.environ.get("TORCH_EXTENSIONS_DIR"):
        chosen = Path(named).expanduser().absolute() / "opbook"
        if not _is_writable(chosen):
            raise BuildError(
                f"Cannot write to {named}: set TORCH_EXTENSIONS_DIR to another folder."
            )
        return chosen
    if folder := _home_cache() or _private_temporary_cache():
        return folder
    raise BuildError("No folder for builds can be written: set TORCH_EXTENSIONS_DIR to one.")


def _digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).hexdigest().encode()


def _read_if_there(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""


class Entry:
    """One library in the cache, beside its checksum."""

    def __init__(self, key: str) -> None:
        root = cache_root()
        self._folder = root / key
        self._lock = root / f"{key}.lock"
        self._checksum = self._folder / "sha256"
        self._failure = self._folder / "failure"
        self.library = self._folder / "library.so"

    @staticmethod
    @contextmanager
    def in_use() -> Iterator[None]:
        """Turn the file system's errors in the block into advice."""
        try:
            yield
        except OSError as error:
            raise BuildError(
                f"The build cache cannot be used ({error}): "
                "set TORCH_EXTENSIONS_DIR to another folder."
            ) from None

    def is_whole(self) -> bool:
        """Check the bytes before they are loaded: loading a cut-off library kills the process."""
        try:
            return _digest(self.library) == self._checksum.read_bytes()
        except OSError:
            return False

    def fill(self, build: Callable[[Path], Path]) -> None:
        """Run `build` in an empty folder and keep its library, unless someone else just did."""
        failure_before_waiting = _read_if_there(self._failure)
        # The system frees this lock when its holder dies, which is not so for torch's lock file.
        with FileLock(self._lock):
            if self.is_whole():
                return
            # Those who waited for a failed build share its error. A later caller tries again.
            failure = _read_if_there(self._failure)
            if failure and failure != failure_before_waiting:
                raise BuildError(failure.decode(errors="replace").partition("\n")[2])

            self._clear()
            # A new name each time, because a killed build's compiler may still be writing.
            attempt = f"build_{uuid.uuid4().hex}"
            build_dir = self._folder / attempt
            build_dir.mkdir(parents=True)
            try:
                build(build_dir).replace(self.library)
                self._checksum.write_bytes(_digest(self.library))
            except BuildError as error:
                self._failure.write_bytes(f"{attempt}\n{error}".encode(errors="replace"))
                raise
            finally:
                shutil.rmtree(build_dir, ignore_errors=True)

    def _clear(self) -> None:
        if self._folder.is_file():
            self._folder.unlink()
        shutil.rmtree(self._folder, ignore_errors=True)
