"""The set-up of tests whose cases are the arguments and results of calls, in JSON, as in APPS and TACO."""

import functools
import json
from typing import Any

parse = functools.cache(json.loads)


def as_json(value: Any) -> Any:
    """JSON has no tuples, and only strings as keys."""
    if isinstance(value, (list, tuple)):
        return [as_json(item) for item in value]
    return {str(key): as_json(item) for key, item in value.items()} if isinstance(value, dict) else value


def passes_case(function: Any, number: int, table: str) -> bool:
    inputs, outputs = parse(table)["inputs"], parse(table)["outputs"]
    result, expected = as_json(function(*inputs[number - 1])), outputs[number - 1]
    # Some rows wrap every result in a list, and nothing else in them says so.
    wrapped = all(isinstance(output, list) and len(output) == 1 for output in outputs)
    return bool(result == expected or (wrapped and [result] == expected))
