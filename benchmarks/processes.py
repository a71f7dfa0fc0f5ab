"""What is measured in a process of its own: the start, and memory."""

import os
import statistics
import subprocess
import sys

from benchmarks.report import against_floor, print_head, print_row, seconds_for
from tests import material

_CHAT = "[dict(role='user', content='Hi')]"
# Linux only. Unlike getrusage, this does not inherit the peak of the parent process.
_MEGABYTES = "def megabytes(key): return int(open('/proc/self/status').read().split(key + ':')[1].split()[0]) // 1024\n"
_MANY_PROMPTS = """
import sys, promptkit
builder = promptkit.load(sys.argv[1], engine=sys.argv[2])
for n in range(1, 1_000_001):
    builder.build_prompt([dict(role='user', content=f'Order {n * 7919:x} of {n}')])
    if n % 250_000 == 0:
        print(megabytes('VmHWM'))
"""


_START_FLOORS = {"promptkit, tokenizer.json": 3, "promptkit, native": 1.5}


def start() -> None:
    folder, gguf = str(material.folder("llama3_1")), str(material.gguf("llama-bpe"))
    # Without torch, transformers starts at its quickest.
    theirs = "import sys; sys.modules['torch'] = None; from transformers import AutoTokenizer; "
    theirs += f"tokenizer = AutoTokenizer.from_pretrained({folder!r}); "
    theirs += f"print(tokenizer.apply_chat_template({_CHAT}, add_generation_prompt=True, return_dict=False))"
    ours = f"import promptkit; print(promptkit.load({{}}).build_prompt({_CHAT}).ids)".format
    scripts = {
        "transformers, without torch": theirs,
        "promptkit, tokenizer.json": ours(repr(folder)),
        "promptkit, GGUF": ours(f"{gguf!r}, template='llama3'"),
        "promptkit, native": ours(f"{folder!r}, engine='native'"),
    }
    commands = {
        title: [sys.executable, "-c", f"{_MEGABYTES}{script}; print(megabytes('VmHWM'))"]
        for title, script in scripts.items()
    }
    printed = [subprocess.check_output(command, text=True).splitlines() for command in commands.values()]
    assert len({ids for ids, _ in printed}) == 1, "the ids differ"
    rounds = [[seconds_for(subprocess.check_output, command) for command in commands.values()] for _ in range(7)]
    print_head("From a new process to the first Llama 3 prompt", "Seconds", "Speed", "Peak MB")
    for at, (title, (_, peak)) in enumerate(zip(commands, printed, strict=True)):
        speed = statistics.median(seconds[0] / seconds[at] for seconds in rounds)
        shown = against_floor(title, speed, _START_FLOORS[title]) if title in _START_FLOORS else f"{speed:.1f}"
        print_row([title, f"{statistics.median(seconds[at] for seconds in rounds):.2f}", shown, peak])


def memory() -> None:
    print_head("Peak MB after so many distinct Llama 3 prompts", "250,000", "500,000", "750,000", "1,000,000")
    for engine in ("python", "native"):
        command = [sys.executable, "-c", _MEGABYTES + _MANY_PROMPTS, os.fspath(material.folder("llama3_1")), engine]
        print_row([engine, *subprocess.check_output(command, text=True).split()])
