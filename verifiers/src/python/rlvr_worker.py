"""Loads the user's reward function, and calls it on each group the way TRL's `GRPOTrainer` does."""
# ruff: noqa: BLE001, RUF012, S102

from __future__ import annotations

import asyncio
import copy
import importlib.util
import inspect
import json
import math
import os
import select
import signal
import sys
import traceback
from collections.abc import Iterable, Mapping
from typing import Any, Callable

import rlvr_channel


class Text(str):
    """A prompt or completion of a row whose `prompt` is a string, for which TRL passes strings.

    The model saw a conversation all the same, so `text[0]["content"]` works too.
    """

    messages: list[dict[str, str]] = []
    message: dict[str, str] = {}

    @classmethod
    def of(cls, text: str, **attributes: Any) -> Text:
        made = cls(text)
        vars(made).update(attributes)
        return made

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and self.message:
            return self.message[key]
        if isinstance(key, int) and -len(self.messages) <= key < len(self.messages):
            return Text.of(str(self)[key:][:1], message=self.messages[key])
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self.message.get(key, default)


class TrainerState:
    """A reward depends on the episode alone, so that it can be checked again later. Training never seems to move."""

    warned = False

    def __getattr__(self, name: str) -> Any:
        values = {"global_step": 0, "epoch": 0.0, "max_steps": 1, "num_input_tokens_seen": 0, "log_history": []}
        values.update(is_world_process_zero=True, is_local_process_zero=True)
        if name not in values:
            raise AttributeError(f"rlvr's trainer_state has no `{name}`")
        if not TrainerState.warned:
            TrainerState.warned = True
            print(f"warning: trainer_state.{name} is always {values[name]} in rlvr", file=sys.stderr)
        return values[name]


def end_with_parent() -> None:
    """Leaves a process behind that kills this group, with whatever the function started, when rlvr is gone."""
    if not hasattr(os, "fork"):
        return
    if child := os.fork():
        os.waitpid(child, 0)
        return
    # A grandchild, so that a function which waits for all of its children does not wait for this one.
    if os.fork() == 0:
        os.close(rlvr_channel.outgoing)
        hangup = select.poll()
        hangup.register(rlvr_channel.incoming, select.POLLHUP)
        hangup.poll()
        os.killpg(os.getpgrp(), signal.SIGKILL)
    os._exit(0)


def load(path: str, source: bytes) -> Any:
    folder, file = os.path.split(path)
    name = os.path.splitext(file)[0]
    if name in sys.modules or name in getattr(sys, "stdlib_module_names", ()):
        name = "rlvr_reward"
    sys.path.insert(0, folder)
    sys.argv = [path]
    # Registered, because dataclasses and pickling look a module up by its name.
    module = sys.modules[name] = type(sys)(name)
    module.__file__, module.__spec__ = path, importlib.util.spec_from_file_location(name, path)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def describe(error: BaseException) -> dict[str, str]:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    lines = [frame.lineno for frame in traceback.extract_tb(frames, limit=3)]
    return {
        "summary": f"{type(error).__name__}: {error}"[:300],
        "place": f"{type(error).__name__} {lines}",
        "traceback": "".join(traceback.format_exception(type(error), error, frames))[-8000:].rstrip(),
    }


def keywords(request: dict[str, Any]) -> dict[str, Any]:
    columns, responses = request["columns"], request["responses"]
    prompts: list[Any] = [copy.deepcopy(request["prompt"]) for _ in responses]
    completions: list[Any] = [[{"role": "assistant", "content": response}] for response in responses]
    if isinstance(columns.get("prompt"), str):
        prompts = [Text.of(columns["prompt"], messages=messages) for messages in prompts]
        completions = [Text.of(messages[0]["content"], messages=messages) for messages in completions]
    extra = (name for name in columns if name not in ("prompt", "completion"))
    return {
        **{name: [copy.deepcopy(columns[name]) for _ in responses] for name in extra},
        "prompts": prompts,
        "completions": completions,
        "completion_ids": request["ids"],
        "trainer_state": TrainerState(),
        "log_extra": lambda column, values: None,
        "log_metric": lambda name, value: None,
    }


def accepted(function: Callable[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return given
    return {name: value for name, value in given.items() if name in parameters}


def reward(value: Any) -> float | str:
    """A finite number, or else what the value is."""
    try:
        if not isinstance(value, (str, bytes)) and math.isfinite(number := float(value)):
            # Rewards are trained on in single precision.
            return number if abs(number) < 3e38 else repr(number)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    return repr(value)[:80]


def score(function: Callable[..., Any], request: dict[str, Any], loop: asyncio.AbstractEventLoop) -> dict[str, Any]:
    try:
        result = function(**accepted(function, keywords(request)))
        if inspect.isawaitable(result):
            result = loop.run_until_complete(result)
        if isinstance(result, (str, bytes, Mapping, set)) or not isinstance(result, Iterable):
            return {"invalid": f"{result!r:.80}, not a list with one reward per completion"}
        return {"rewards": [reward(value) for value in result]}
    except BaseException as error:
        return {"raised": describe(error)}


def main() -> None:
    end_with_parent()
    # A job scheduler signals every process, and this one's death would be recorded as a verdict. Unlike SIG_IGN, a
    # handler does not pass to the programs that a reward starts.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    path, name = rlvr_channel.receive_texts()
    # One loop for all calls, because clients that the file creates stay bound to the first that they meet.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        module = load(path, rlvr_channel.receive())
    except BaseException as error:
        problem = f"the file does not load in {sys.executable}:\n{describe(error)['traceback']}"
        return rlvr_channel.send(problem.encode(errors="replace"))
    function: Any = getattr(module, name, None)
    if not callable(function) or inspect.isclass(function):
        own = [key for key, it in vars(module).items() if inspect.isfunction(it) and it.__module__ == module.__name__]
        return rlvr_channel.send(f"the file has no function `{name}`; it defines: {', '.join(own) or 'none'}".encode())
    rlvr_channel.send(b"")
    while True:
        reply = score(function, json.loads(rlvr_channel.receive()), loop)
        rlvr_channel.send(json.dumps(reply, ensure_ascii=False).encode(errors="replace"))
