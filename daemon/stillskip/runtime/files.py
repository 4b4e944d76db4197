"""Files in a state folder: private ones, generated secrets, and locks between the processes of one machine."""

import fcntl
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import IO

from stillskip.errors import StillskipError
from stillskip.redact import remember


def write_private(path: Path, text: str, replace: bool = True) -> None:
    """Makes `path` in one step, readable by its owner alone. Without `replace`, another process may be first."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    draft = path.with_suffix(f".{os.getpid()}.tmp")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    if replace:
        draft.replace(path)
        return
    with suppress(FileExistsError):
        os.link(draft, path)
    draft.unlink()


def generated_secret(path: Path) -> str:
    """The secret in `path`. It is made on first use, and anew if the file is empty."""
    try:
        if not (exists := path.exists()) or not path.read_text().strip():
            write_private(path, secrets.token_urlsafe(32) + "\n", replace=exists)
        remember(secret := path.read_text().strip())
    except OSError as error:
        raise StillskipError(f"cannot keep a secret in {path}: {error.strerror}; set state_dir") from None
    return secret


def lock_file(path: Path, wait: bool = False) -> IO[str] | None:
    """The file, locked until it is closed or its process ends. None if another process has the lock."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        file = path.open("a+")
    except OSError as error:
        raise StillskipError(f"cannot use the folder {path.parent}: {error.strerror}; set state_dir") from None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        file.close()
        return None
    return file
