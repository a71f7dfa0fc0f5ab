"""Running a `llama-server` of our own, for as long as we run."""

import ctypes
import logging
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from promptkit.errors import ModelError

_LOOPBACK = "127.0.0.1"
_PR_SET_PDEATHSIG = 1
_LOST_FLAGS = {
    "--chat-template --chat-template-file --no-jinja": "Give promptkit a --template, before the --.",
    "--chat-template-kwargs --reasoning -rea --reasoning-effort": "Use --var, as in --var enable_thinking=false.",
    "--reasoning-budget --reasoning-budget-message": "Have clients send thinking.budget_tokens.",
    "--reasoning-format --skip-chat-parsing --no-prefill-assistant": "Leave it out.",
    "--host --port --api-key": "Give it to promptkit, before the --.",
    "--api-key-file --api-prefix --ssl-key-file --ssl-cert-file": "Leave it out, and see promptkit serve --help.",
}
"""They bear only on the engine's own chat routes or on its port, which no client reaches."""
_VARIABLE = re.compile("LLAMA_(?:ARG_|(?=CHAT_TEMPLATE_KWARGS$))(?!HOST$|PORT$)(.+)")  # our own address overrules
_IDLE_VALUES = ("auto", "deepseek", "-1")


@contextmanager
def llama_server(model: Path, arguments: Sequence[str]) -> Iterator[tuple[str, str, Callable[[], bool]]]:
    """Gives llama-server's URL, a key that keeps local users from going around the guard, and whether it still runs."""
    for name, flag, value in _settings(arguments):
        for flags, advice in _LOST_FLAGS.items():
            if flag.replace("_", "-") in flags.split() and value not in _IDLE_VALUES:
                problem = f"llama-server's {name} would have no effect behind promptkit."
                raise ModelError(problem, advice, code="bad_engine")
    program = shutil.which("llama-server")
    if program is None:
        raise ModelError(
            "llama-server is not on the PATH.",
            "Install it with `brew install llama.cpp`, `winget install llama.cpp` or "
            "`conda install -c conda-forge llama.cpp`, or name a running engine with --upstream.",
        )
    with socket.create_server((_LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    key = secrets.token_hex(24)
    process = subprocess.Popen(
        [program, "-m", model, *arguments, "--host", _LOOPBACK, "--port", str(port)],
        # It is sent only ids, and must not fail on a chat template that it cannot read.
        env=os.environ | {"LLAMA_API_KEY": key, "LLAMA_ARG_CHAT_TEMPLATE": "chatml"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # Ctrl-C must not reach it while replies are open
        # On Linux it ends with us even if we are killed.
        preexec_fn=partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
        if sys.platform == "linux"
        else None,
    )
    last_lines: deque[bytes] = deque(maxlen=12)
    is_dismissed = threading.Event()
    watcher = threading.Thread(target=_watch, args=(process, last_lines, is_dismissed), daemon=True)
    watcher.start()
    try:
        yield f"http://{_LOOPBACK}:{port}", key, lambda: process.poll() is None
    except ModelError:
        watcher.join(1)
        if process.poll() is None:
            raise
        said = b"".join(line for line in last_lines if b"api_key" not in line).decode(errors="replace")
        raise ModelError(f"llama-server ended with status {process.returncode}. Its last words:\n{said}") from None
    finally:
        is_dismissed.set()
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _settings(arguments: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Each name that the engine would be given, as a flag or as a variable, with the flag it means and its value."""
    for argument, value in zip(arguments, [*arguments[1:], ""], strict=False):
        yield (flag := argument.partition("=")[0]), flag, value
    for name, value in os.environ.items():
        if (found := _VARIABLE.fullmatch(name)) and value:
            word = re.sub("^think$", "reasoning_format", found[1].lower()).replace("think_", "reasoning_")
            is_off = value.lower() in ("0", "false", "off", "disabled") and not word.startswith("reasoning")
            yield name, f"--{'no-' * is_off}{word}", value


def _watch(process: subprocess.Popen[bytes], last_lines: deque[bytes], is_dismissed: threading.Event) -> None:
    """Keeps the engine's last lines until it ends. They could hold messages, so only a failed start shows them."""
    assert process.stdout is not None
    with process.stdout:
        last_lines.extend(process.stdout)
    status = process.wait()
    if not is_dismissed.is_set():
        logging.getLogger("promptkit").error("llama-server has ended, with status %s.", status)
