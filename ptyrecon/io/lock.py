"""Keeps a second live job out of a run folder, without letting a dead one block it."""

import errno
import fcntl
import os
import re
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from ptyrecon.messages import InputError

LOCK_NAME = ".lock"
RENEWAL_S = 1.0
LEASE_S = 8.0
_SIGNATURE = re.compile(r"process \d|$")


class FolderInUse(InputError):
    """Another live job holds the lock."""


class FolderLock:
    """Held until `release`, or until the process ends however it ends."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / LOCK_NAME
        self._holder = f"process {os.getpid()} on {socket.gethostname()}"
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        is_new = not self.path.exists()
        if not (is_new or _SIGNATURE.match(self._read())):
            raise InputError(f"{self.path} is another program's. Move it, or choose another --base-path.")
        self._file = self.path.open("ab+", buffering=0)
        try:
            self._acquire()
        except BaseException as error:
            self._file.close()
            if isinstance(error, OSError):
                error.filename = self.path
                if is_new:
                    self.path.unlink()
            raise

    def _acquire(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES) or self._lease_is_live():
                raise FolderInUse(
                    f"{self.path.parent} is in use by {self._read().partition(';')[0] or 'another job'}. "
                    "Wait for it to end, or choose another --exp-name."
                ) from None
            # Many parallel file systems have no locks. There a holder shows life by rewriting the file.
            self._renewer.start()
        self._sign()

    def _read(self) -> str:
        # Opened anew, which defeats a network file system's cache.
        return self.path.read_text(errors="replace")

    def _sign(self) -> None:
        self._file.truncate(0)
        self._file.write(f"{self._holder}; {time.time():.3f}\n".encode())
        os.fsync(self._file.fileno())

    def _lease_is_live(self) -> bool:
        if not self._read():  # free; but sign and wait a moment, in case another job found it free too
            self._sign()
            time.sleep(RENEWAL_S)
            return not self._read().startswith(f"{self._holder};")
        signature = self._read()
        for _ in range(round(LEASE_S / RENEWAL_S)):
            time.sleep(RENEWAL_S)
            if self._read() != signature:
                return True
        return False

    def _renew(self) -> None:
        while not self._released.wait(RENEWAL_S):
            with suppress(OSError):  # a full disk is for the run's own files to report
                self._sign()

    def release(self) -> None:
        self._released.set()
        if self._renewer.is_alive():
            self._renewer.join()  # or it might sign a file that has been let go
        self._file.truncate(0)
        self._file.close()
