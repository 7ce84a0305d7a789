"""What a check found, for programs and for people."""

from __future__ import annotations

import linecache
import textwrap
from dataclasses import dataclass, field, replace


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


class CpuOnlyFinding(Finding):
    """It is no finding if the check is for another device."""


@dataclass
class Report:
    """The findings of a check, and ``notes`` on what it could not judge."""

    subject: str
    order: int
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # False if something that was asked for could not be judged.
    complete: bool = True
    # The chip that the function is meant for, or None for the device that is here.
    device: str | None = None

    @property
    def ok(self) -> bool:
        """Whether there is no finding."""
        return not self.findings

    def add(self, *items: Finding | str) -> None:
        """Records findings and notes, each once."""
        for item in items:
            if isinstance(item, CpuOnlyFinding) and self.device:
                where = f" ({item.file}:{item.line})" if item.file else ""
                self.skip(f"Not judged, since only the CPU is at fault{where}: {item.message}")
                continue
            known: list = self.notes if isinstance(item, str) else self.findings
            if item not in known and not self._follows_from_host_call(item):
                known.append(item)

    def _follows_from_host_call(self, item: Finding | str) -> bool:
        """A host call makes its own line leave the graph, and each line that uses its result."""
        if isinstance(item, str) or item.code != "out-of-graph":
            return False
        lines = [(f.file, f.line) for f in self.findings if f.code == "host-call"]
        follows = item.file is None or "JIT fallback" in item.message
        return bool(lines) and (follows or (item.file, item.line) in lines)

    def add_symptom(self, symptom: str, place: tuple | None = None) -> bool:
        """Adds it to the finding for ``place``, or with none to that of a call of the host."""
        for number, finding in enumerate(self.findings):
            is_host_call = finding.code == "host-call" or "JIT fallback" in finding.message
            if (finding.file and (finding.file, finding.line) == place) if place else is_host_call:
                self.findings[number] = replace(finding, message=f"{finding.message} {symptom}")
                return True
        return False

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
        summary += "" if self.complete else "; not everything could be judged"
        notes = [f"note: {note}" for note in self.notes]
        return "\n\n".join([*map(str, self.findings), "\n".join([*notes, summary])])
