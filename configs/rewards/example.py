"""A reward for math tasks with a numeric `answer`: 1 for the right number, and up to 0.5 for a near miss.

    { kind = "python", function = "rewards/example.py:score" }

The same function works in TRL's `GRPOTrainer`.
"""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Any

NUMBER = re.compile(r"-?\d[\d,]{0,40}(?:\.\d{1,40})?")


def last_number(text: str) -> Fraction | None:
    numbers = NUMBER.findall(text)
    return Fraction(numbers[-1].replace(",", "")) if numbers else None


def closeness(response: str, answer: object) -> float | None:
    expected, given = last_number(str(answer)), last_number(response)
    if expected is None:
        # The task is at fault, so the episode is ungradable. What the model gets wrong is scored.
        return None
    if given is None:
        return 0.0
    error = abs(given - expected) / max(abs(expected), Fraction(1))
    return 1.0 if error == 0 else float((1 - min(error, Fraction(1))) / 2)


def score(completions: list[list[dict[str, str]]], answer: list[object], **kwargs: Any) -> list[float | None]:
    return [closeness(completion[0]["content"], gold) for completion, gold in zip(completions, answer)]
