"""Trust is granted in one function, and the few lines that can reach it are known."""

import ast
import re
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "promptkit"


@cache
def sources():
    return {path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}


def files_with(word, is_match):
    """The files in which `is_match` holds for a node. Only those that spell `word` are parsed."""
    spelling = (name for name, source in sources().items() if re.search(rf"\b(?:{word})\b", source))
    return {name for name in spelling if any(map(is_match, ast.walk(ast.parse(sources()[name]))))}


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "name", None)


def using(*names):
    return files_with("|".join(names), lambda node: name_of(node) in names)


def calling(*names):
    return files_with("|".join(names), lambda node: isinstance(node, ast.Call) and name_of(node.func) in names)


def sets_origins(node):
    is_store = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    return is_store and node.attr == "origins" and name_of(node.value) != "self"


def outside_template(files):
    return {name for name in files if not name.startswith("template/")}


def safety_files():
    page = (ROOT / "docs/internals.md").read_text(encoding="utf-8")
    section = page.partition("## The safety files")[2].partition("\n#")[0]
    rows = re.findall(r"^\| `(\S+\.py)`([^|]*)\|", section, re.MULTILINE)
    return {file: re.findall(r"`(\w+)`", functions) for file, functions in rows}


def test_only_the_template_package_grants_trust():
    assert "template/compiler.py" in using("grant")
    assert outside_template(using("grant")) == set()


def test_only_the_template_package_handles_the_codes_of_origins():
    assert outside_template(using("TEMPLATE_CODE", "uniform", "_codes") | calling("traced", "Traced")) == set()
    stores = files_with("origins", sets_origins)
    assert "template/traced.py" in stores
    assert outside_template(stores) == set()


def test_the_library_itself_makes_trusted_text_only_where_it_is_known_to():
    assert calling("Trusted") <= {
        "request/values.py",  # a copy of the caller's own
        "prompt/pipeline.py",  # the BOS of add_bos
        "training/turn_writer.py",  # the end token of a turn
        "prompt/images.py",  # the placeholders of a family
        "render/prefill.py",  # the marker that opens reasoning
        "chat/conversation_state.py",  # what was trusted when it was stored
        "chat/conversation_history.py",  # the first messages, in a role that the caller trusts
    }


def test_every_file_that_grants_trust_is_a_safety_file():
    assert using("grant", "TEMPLATE_CODE") <= set(safety_files()) <= sources().keys()


def test_the_functions_that_the_list_names_exist():
    """scripts/mutate would pass over one that was renamed."""
    for file, functions in safety_files().items():
        assert [name for name in functions if f"def {name}(" not in sources()[file]] == []
