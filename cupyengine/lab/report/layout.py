"""The parts of a report, before they are written as a page."""

from dataclasses import dataclass, field

from cupyengine.lab.report.charts import Chart


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int


@dataclass(frozen=True)
class Section:
    title: str
    notes: list[str]
    table: Table | None = None
    charts: list[Chart] = field(default_factory=list)
