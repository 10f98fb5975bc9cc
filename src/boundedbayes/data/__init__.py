"""Data files: one reader for tables, and the validated datasets that analyses take."""

lazy from boundedbayes.data.bookbag import (
    Choices,
    Reports,
    read_bookbag,
    read_choices,
    read_reports,
)
lazy from boundedbayes.data.concepts import Judgments, read_judgments
lazy from boundedbayes.data.dataset import Dataset, ReportDataset, RowUsage
lazy from boundedbayes.data.ratings import Ratings, read_ratings
lazy from boundedbayes.data.response_scale import ResponseScale
lazy from boundedbayes.data.sources import Source
lazy from boundedbayes.data.tables import Table, read_table

__all__ = [
    "Choices",
    "Dataset",
    "Judgments",
    "Ratings",
    "ReportDataset",
    "Reports",
    "ResponseScale",
    "RowUsage",
    "Source",
    "Table",
    "read_bookbag",
    "read_choices",
    "read_judgments",
    "read_ratings",
    "read_reports",
    "read_table",
]
