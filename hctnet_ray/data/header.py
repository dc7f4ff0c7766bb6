"""What a file says about its scans."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Header:
    """Names and dates are never read, so they cannot reach an output."""

    frames: int = 1
    """B-scans in the file: none in a fundus photograph, a report or another program's XML."""
    patient: str = ""
    eye: str = ""
    """OD, OS or unknown."""
    eyes: tuple[str, ...] = ()
    """Each frame's, if they differ."""
    parts: tuple[Path, ...] = ()
    """The other files that belong to this one: an XML export's images, its localizer included."""
    damaged: bool = False
    """It counts as one scan, of no known patient, so that the audit reports it with all the others."""

    def eye_of(self, frame: int) -> str:
        return self.eyes[frame] if frame < len(self.eyes) else self.eye


def eye_from(laterality: str) -> str:
    side = laterality.strip().upper()
    return "OD" if side in ("OD", "R", "RE", "RIGHT") else "OS" if side in ("OS", "L", "LE", "LEFT") else ""
