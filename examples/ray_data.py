"""Turns a data set of conversations into ids and loss masks with Ray Data.

    python examples/ray_data.py MODEL IN.jsonl OUT_FOLDER

The builder travels to the workers as a pickle, so they need neither the model's files nor the Hub.
"""

import json
import os
import site
import sys
import tempfile
from pathlib import Path
from typing import Any

import promptkit


class Encoder:
    def __init__(self, builder: promptkit.PromptBuilder) -> None:
        self.encoder = builder.row_encoder()

    def __call__(self, line: dict[str, str]) -> list[dict[str, Any]]:
        # Rows are parsed here: Arrow would give every tool and call the keys of all the others.
        return self.encoder(json.loads(line["text"]))


def keep_ray_on_loopback(home: str) -> None:
    """Call this before importing Ray. On a real cluster, leave it out and pass the address to `ray.init`."""
    # Even with usage statistics off, Ray asks the clouds' metadata services where it is unless this file exists.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ |= {
        "PYTHONUSERBASE": site.getuserbase(),
        "HOME": home,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: use 127.0.0.1, and look for no other address
    }


def main(model: str, source: str, target: str) -> None:
    builder = promptkit.load(model)
    with tempfile.TemporaryDirectory() as home:
        keep_ray_on_loopback(home)
        import ray

        ray.init(address="local", num_cpus=4, include_dashboard=False, object_store_memory=200 << 20)
        try:
            ray.data.DataContext.get_current().execution_options.preserve_order = True
            rows = ray.data.read_text(source, encoding="utf-8-sig")
            pool = ray.data.ActorPoolStrategy(size=2)
            rows.flat_map(Encoder, fn_constructor_args=(builder,), compute=pool).write_parquet(target)
        finally:
            ray.shutdown()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
