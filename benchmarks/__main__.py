"""Prints the tables of docs/performance.md, draws its chart, and fails if a floor is missed."""

import sys

from benchmarks import data_sets, features, front_end, growth, processes, prompts, report, serving, streaming

PARTS = {
    "data-sets": data_sets.run,
    "prompts": prompts.run,
    "vllm-rs": front_end.run,
    "start": processes.start,
    "streaming": streaming.run,
    "serving": serving.run,
    "features": features.run,
    "growth": growth.run,
    "memory": processes.memory,
}

if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from: {' '.join(PARTS)}")
for name in sys.argv[1:] or PARTS:
    print(f"\n## {name}")
    PARTS[name]()
if report.missed:
    sys.exit("\n".join(["", "Missed:", *report.missed]))
print("\nEvery floor is met.")
