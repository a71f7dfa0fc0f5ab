"""The audit is small, and no other file names what can make text trusted.

import-linter holds which modules a file may import. It does not see a name that is taken from a module which itself
imported it, or one that is reached as an attribute. These tests read the source for those.
"""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

import promptkit

PACKAGE = Path(promptkit.__file__).parent
AUDITED = [
    *PACKAGE.glob("guard/*.py"),
    *(PACKAGE / name for name in ("template/compiler.py", "template/template.py", "tokenizer/controls.py")),
]
# No other file may import one of these, or reach it as an attribute.
INNER = {
    *("grant", "traced", "uniform", "codes_of", "compile_template", "Gate", "Joined", "TrustedRoles", "Trusted"),
    *("_codes", "_locate", "_runs_and_marks", "_known_runs", "_never_from_text", "_has_trusted_data"),
}
# The calls whose arguments the guard takes on the caller's word, and the files that may make them.
CALLERS = {
    "read_trusted_roles": {"request/options.py"},
    "read_tokenizer_text": {"tokenizer/tokenizer.py"},
    "without_trust_in_assistants": {"conversation/conversation.py"},
    "restore_trust": {"conversation/stored.py"},
    "gate.token": {
        "conversation/turn.py",
        "prompt/pipeline.py",
        "training/turn_writer.py",
        "conversation/transcript.py",
    },
    "image_text": {"prompt/images.py"},
    "vllms_placeholder": {"integrations/vllm/renderer.py"},
    "ChatTemplate": {"prompt/chat_model.py", "render/published_tools.py"},
}


@cache
def private_names():
    """Those that the guard's classes define. Outside it, they may be used only on an object's own `self`."""
    nodes = [node for path in PACKAGE.glob("guard/*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    return {node.attr for node in nodes if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1]}


def trespasses(file, source):
    names = "|".join([*INNER, *CALLERS, *private_names(), "guard", "promptkit.template.template"])
    if not re.search(rf"\b(?:{names})\b", source):  # parsing every file would be slow
        return
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            is_inside = (node.module or "").startswith(("promptkit.guard", "promptkit.template.template"))
            for each in node.names:
                is_offered = (file, each.name) == ("__init__.py", "Trusted")
                is_hidden = (is_inside and each.name[0] == "_") or (each.name in CALLERS and each.asname)
                if is_hidden or (each.name in INNER and not is_offered):
                    yield each.name
        elif isinstance(node, ast.Attribute):
            is_own = isinstance(node.value, ast.Name) and node.value.id == "self"
            if node.attr in INNER or (node.attr in private_names() and not is_own):
                yield node.attr
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
            name = node.func.id if isinstance(node.func, ast.Name) else node.func.attr
            name = "gate.token" if name == "token" and ast.unparse(node.func).endswith("gate.token") else name
            if name in CALLERS and file not in CALLERS[name]:
                yield name


def test_the_audit_is_ten_files_of_at_most_1400_lines():
    assert len([path for path in AUDITED if path.name != "__init__.py"]) == 10
    assert sum(path.read_bytes().count(b"\n") for path in AUDITED) <= 1400


def test_no_other_file_names_what_grants_trust():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py") if path not in AUDITED}
    assert [(file, name) for file, path in files.items() for name in trespasses(file, path.read_text("utf-8"))] == []


def test_what_reads_bodies_and_rows_never_asks_for_trust():
    paths = [path for folder in ("protocols", "server", "integrations") for path in (PACKAGE / folder).rglob("*.py")]
    paths += [PACKAGE / "batch/rows.py", PACKAGE / "batch/row_messages.py"]
    assert [path for path in paths if b"trusted_roles" in path.read_bytes()] == []


@pytest.mark.parametrize(
    "line",
    [
        "from promptkit.template.compiler import grant",
        "from promptkit.template.template import _compile",
        "from promptkit.tokenizer.controls import Gate",
        "from promptkit import Trusted",
        "guard.traced.uniform(text, chr(0))",
        "guard.policy.read_tokenizer_text(text, True)",
        "EMPTY._locate([text], '')",
        "rendering._text = rendering.text.strip()",
        "ledger._value(text, 0, 'other', True)",
        "model.codec.gate.token(text)",
        "ChatTemplate(source, request.variables)",
    ],
)
def test_such_a_line_would_be_noticed(line):
    assert list(trespasses("render/renderer.py", line))
