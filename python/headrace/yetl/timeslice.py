"""The period that a run loads."""

from __future__ import annotations

import re
from dataclasses import astuple, dataclass
from datetime import datetime, timezone

Part = int | str
WILD = "*"
# Where the year is wild, 29 February is a date.
LEAP_YEAR = 2000
TEXT = re.compile(r"([12][0-9]{3}|\*)-([0-9]{2}|\*)-([0-9]{2}|\*)(?:T([0-9]{2}|\*))?")
# The parts that each code needs.
CODES = {"Y": [0], "y": [0], "m": [1], "d": [2], "H": [3], "M": [4], "S": [5], "f": [6]}
CODES |= {code: [0, 1, 2] for code in "jUW"}


@dataclass(init=False)
class Timeslice:
    """Each part is an integer or `*`. A time part that is not given is 0 in `strftime`, and `*` in a path."""

    year: Part
    month: Part
    day: Part
    hour: Part
    minute: Part
    second: Part
    microsecond: Part

    def __init__(
        self,
        year: Part,
        month: Part = WILD,
        day: Part = WILD,
        hour: Part | None = None,
        minute: Part | None = None,
        second: Part | None = None,
        microsecond: Part | None = None,
    ) -> None:
        parts = [
            part if part in (None, WILD) else int(part or 0)
            for part in (year, month, day, hour, minute, second, microsecond)
        ]
        self._given = [WILD if part is None else part for part in parts]
        self.year, self.month, self.day, self.hour, self.minute, self.second, self.microsecond = (
            part or 0 for part in parts
        )
        if self.year != WILD and not 1000 <= int(self.year) <= 2999:
            raise ValueError(f"A timeslice's year must be from 1000 to 2999, not {self.year}.")
        self._example()

    @staticmethod
    def parse_iso_date(iso_date: str) -> Timeslice:
        """Reads `YYYY-MM-DD` or `YYYY-MM-DDTHH`, in which any part may be `*`."""
        if not (found := TEXT.fullmatch("*-*-*" if iso_date == WILD else iso_date)):
            raise ValueError(
                f"`{iso_date}` is not a timeslice. Write YYYY-MM-DD or YYYY-MM-DDTHH, with `*` for any part."
            )
        return Timeslice(*found.groups())

    def strftime(self, format: str) -> str:
        parts, example = astuple(self), self._example()

        def fill(found: re.Match[str]) -> str:
            if found[1] != "%" and found[1] not in CODES:
                raise ValueError(
                    f"The code `{found[0]}` is not supported. A date mask knows %{' %'.join(CODES)} and %%."
                )
            return WILD if any(parts[part] == WILD for part in CODES.get(found[1], [])) else example.strftime(found[0])

        return re.sub("%(.?)", fill, format)

    def argument(self) -> str:
        """As `--timeslice` takes it."""
        texts = [
            f"{part:0{width}}" if part != WILD else WILD
            for part, width in zip(self._given, (4, 2, 2, 2, 2, 2, 6), strict=True)
        ]
        return "{}-{}-{}T{}:{}:{}.{}".format(*texts)

    def __str__(self) -> str:
        return self.strftime("%Y-%m-%d %H:%M:%S.%f")

    def _example(self) -> datetime:
        """A moment in it. There is none if it is not in the calendar."""
        fillers = (LEAP_YEAR, 1, 1, 0, 0, 0, 0)
        year, month, day, *time = (
            filler if part == WILD else part for part, filler in zip(astuple(self), fillers, strict=True)
        )
        return datetime(year, month, day, time[0], time[1], time[2], time[3])


class TimesliceNow(Timeslice):
    """This moment, by the machine's clock."""

    def __init__(self) -> None:
        now = self._now()
        super().__init__(now.year, now.month, now.day, now.hour, now.minute, now.second, now.microsecond)

    @staticmethod
    def _now() -> datetime:
        return datetime.now()


class TimesliceUtcNow(TimesliceNow):
    """This moment, in UTC."""

    @staticmethod
    def _now() -> datetime:
        return datetime.now(timezone.utc)
