# Sourced by the other scripts, from the top of the checkout. Each function installs one tier of what the tests need.

need() {
    command -v "$1" >/dev/null || { echo "Install $1 first: $2." >&2; exit 2; }
}

set_up_quick() {
    [[ -d .venv ]] || python3 -m venv .venv
    source .venv/bin/activate
    pip install --quiet --editable ".[fast,parquet,serve]" --requirement tests/requirements.txt
    PROMPTKIT_TEST_QUICK=1 python -m tests.material
}

set_up_all() {
    need npm "it fetches the real tokenizer.json files that the tests use"
    need c++ "llama-cpp-python, one of the oracles, is built from source"
    set_up_quick
    CMAKE_ARGS="-DLLAVA_BUILD=OFF" pip install --quiet llama-cpp-python==0.3.38
    python -m tests.material
}

set_up_heavy() {
    set_up_all
    pip install --quiet --requirement tests/requirements-heavy.txt
    export PATH="$PATH:$PWD/.venv/llama.cpp/bin"
    if ! command -v llama-server >/dev/null; then
        need micromamba "it installs llama-server from conda-forge; or put your own llama-server on the PATH"
        micromamba create --quiet --yes --prefix "$PWD/.venv/llama.cpp" --override-channels --channel conda-forge llama.cpp
    fi
}
