"""Match column names to the headers of a table."""

import re
from collections.abc import Iterable
from functools import lru_cache

from boundedbayes._core.errors import InputError

PARTICIPANT = "participant"
MAX_LISTED_HEADERS = 60
HEADER_SYNONYMS = {
    PARTICIPANT: ("agent", "participant_id", "subject", "subject_id", "participant_code")
}


@lru_cache(maxsize=8_000, typed=True)
def normalize_header(header: object) -> str:
    """The key under which headers match, regardless of case, spacing and punctuation."""
    return re.sub(r"[\s_.-]+", "", str(header).casefold()).replace("colour", "color")


class HeaderIndex:
    """Looks up the headers of the source `source_name` in constant time."""

    def __init__(self, headers: Iterable[str], source_name: str) -> None:
        self._source_name = source_name
        self._headers_by_key: dict[str, list[str]] = {}
        for header in headers:
            self._headers_by_key.setdefault(normalize_header(header), []).append(header)

    def list_matches(self, name: str) -> list[str]:
        """The headers that have the same key as `name`."""
        return self._headers_by_key.get(normalize_header(name), [])

    def find_header(self, name: str) -> str | None:
        """The header that matches `name`, or else one of its synonyms. Several are an error."""
        for candidate in (name, *HEADER_SYNONYMS.get(name, ())):
            if len(matches := self.list_matches(candidate)) > 1:
                raise InputError(
                    f"{self._source_name} has {len(matches)} columns that could be {candidate!r}: "
                    f"{', '.join(map(repr, matches))}. Rename or remove all but one."
                )
            if matches:
                return matches[0]
        return None

    def find_requested_header(self, header: str) -> str | None:
        """As `find_header`, except that the exact spelling of `header` selects among several."""
        return header if self.list_matches(header).count(header) == 1 else self.find_header(header)


def group_numbered_headers(headers: Iterable[str]) -> list[list[str]]:
    """`headers` in groups whose members differ only in their numbers."""
    groups: dict[str, list[str]] = {}
    for header in headers:
        groups.setdefault(re.sub(r"\d+", "0", header), []).append(header)
    return list(groups.values())


def format_headers(headers: Iterable[str]) -> str:
    """`headers` for a message, where those that differ only in a number are listed once."""
    groups = group_numbered_headers(headers)
    entries = [
        f"{group[0]} … {group[-1]}" if len(group) > 3 else ", ".join(group) for group in groups
    ]
    omitted_count = sum(map(len, groups[MAX_LISTED_HEADERS:]))
    suffix = f", and {omitted_count:,} more" if omitted_count else ""
    return ", ".join(entries[:MAX_LISTED_HEADERS]) + suffix
