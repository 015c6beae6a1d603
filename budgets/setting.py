"""The kinds of pool setting: how each is typed, checked and shown."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from accounts.base.errors import Refused
from accounts.base.units import format_duration, parse_duration
from budgets.hours import Hours, Reservation

MOST_RESERVATIONS = 50
_NOTHING = ("", "none", "off")
_SWITCH = {"on": True, "off": False, "true": True, "false": False, "yes": True, "no": False}


@dataclass(frozen=True)
class Setting(ABC):
    meaning: str

    @abstractmethod
    def parse(self, key: str, text: str) -> Any: ...

    @abstractmethod
    def show(self, value: Any) -> str:
        """The value in the form that `parse` reads."""


@dataclass(frozen=True)
class Number(Setting):
    kind: Literal["duration", "fraction", "count"]
    least: float
    most: float

    def parse(self, key: str, text: str) -> float:
        value = self._parse_number(key, text.strip())
        if not self.least <= value <= self.most:
            raise Refused(
                f"{key}={text} is out of range. Give a value from {self.show(self.least)} "
                f"to {self.show(self.most)}."
            )
        return value

    def _parse_number(self, key: str, text: str) -> float:
        try:
            if self.kind == "duration":
                return parse_duration(text)
            if self.kind == "count":
                return int(text)
            return float(text[:-1]) / 100 if text.endswith("%") else float(text)
        except Refused as refusal:
            raise Refused(f"{key}: {refusal}") from None
        except ValueError:
            example = "a whole number" if self.kind == "count" else "a fraction, like 0.25 or 25%"
            raise Refused(f"{key}={text} cannot be read. Give {example}.") from None

    def show(self, value: float) -> str:
        return format_duration(int(value)) if self.kind == "duration" else f"{value:g}"


@dataclass(frozen=True)
class Choice(Setting):
    values: Mapping[str, object]
    """By spelling. A value is shown by the first of its spellings."""

    def parse(self, key: str, text: str) -> object:
        if (spelling := text.strip().lower()) not in self.values:
            shown = dict.fromkeys(map(self.show, self.values.values()))
            raise Refused(f"{key}={text} is not a choice. Give one of: {', '.join(shown)}.")
        return self.values[spelling]

    def show(self, value: object) -> str:
        return next(spelling for spelling, each in self.values.items() if each == value)


def switch(meaning: str) -> Choice:
    return Choice(meaning, _SWITCH)


class WeeklyHours(Setting):
    def parse(self, key: str, text: str) -> Hours | None:
        return None if text.strip().lower() in _NOTHING else Hours.parse(text)

    def show(self, value: Hours | None) -> str:
        return str(value or "none")


class Reservations(Setting):
    def parse(self, key: str, text: str) -> tuple[Reservation, ...]:
        parts = [each for each in text.split(";") if each.strip().lower() not in _NOTHING]
        if len(parts) > MOST_RESERVATIONS:
            raise Refused(f"A pool may have {MOST_RESERVATIONS} reservations. Merge some, or drop them.")
        return tuple(map(Reservation.parse, parts))

    def show(self, value: tuple[Reservation, ...]) -> str:
        return "; ".join(map(str, value)) or "none"
