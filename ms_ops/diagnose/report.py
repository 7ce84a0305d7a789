"""What a check found, for programs and for people."""

from __future__ import annotations

import linecache
import textwrap
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    """One problem. ``file`` and ``line`` are None where no line of the user's is to blame."""

    code: str
    message: str
    fix: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        parts = [f"{place}error[{self.code}]: {self.message}"]
        source = linecache.getline(self.file, self.line).strip() if self.file and self.line else ""
        if source:
            parts.append(f"{self.line:>5} | {source}")
        parts.append(
            textwrap.fill(self.fix, 100, initial_indent="  fix: ", subsequent_indent=" " * 7)
        )
        return "\n".join(parts)


@dataclass
class Report:
    """The findings of a check, and ``notes`` on what it could not judge."""

    subject: str
    order: int
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # False if something that was asked for could not be judged.
    complete: bool = True

    @property
    def ok(self) -> bool:
        """Whether there is no finding."""
        return not self.findings

    def add(self, *items: Finding | str) -> None:
        """Records findings and notes, each once."""
        for item in items:
            known: list = self.notes if isinstance(item, str) else self.findings
            if item not in known:
                known.append(item)

    def skip(self, note: str) -> None:
        """Records that something was not judged, and why."""
        self.complete = False
        self.add(note)

    def merge(self, other: Report) -> None:
        self.complete &= other.complete
        self.add(*other.findings, *other.notes)

    def __str__(self) -> str:
        count = len(self.findings)
        verdict = f"{count or 'no'} finding{'' if count == 1 else 's'}"
        summary = f"{self.subject}: {verdict}, with derivatives up to order {self.order}"
        notes = [f"note: {note}" for note in self.notes]
        return "\n\n".join([*map(str, self.findings), "\n".join([*notes, summary])])
