import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accounts.base.errors import Refused
from accounts.base.units import (
    LONGEST_DURATION_S,
    format_duration,
    format_gpu_time,
    format_gpus,
    parse_duration,
)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("45m", 2700),
        ("1h30m", 5400),
        (" 1H 30M ", 5400),
        ("1.5 hours", 5400),
        ("2d", 172_800),
        ("10:00:00", 36_000),
        ("2-12:00:00", 216_000),
        ("0", 0),
    ],
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "10:00", "-1h", "1h30", "1x", "1:60:00", "9999w", "1e3s"])
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(Refused):
        parse_duration(text)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, LONGEST_DURATION_S))
def test_a_duration_is_read_back_as_it_was_shown(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


def test_amounts_are_shown_in_the_unit_that_suits_them():
    assert [format_gpus(each) for each in (0, 250, 1000, 1_000_000)] == [
        "0 GPUs",
        "0.25 GPUs",
        "1 GPU",
        "1,000 GPUs",
    ]
    assert [format_gpu_time(each) for each in (0, 30_000, 3_600_000)] == [
        "0 GPU-hours",
        "30 GPU-seconds",
        "1 GPU-hour",
    ]
