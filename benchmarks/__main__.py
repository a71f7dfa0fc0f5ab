import sys

from benchmarks import prompts, scaling

PARTS = {
    "prompts": prompts.run,
    "start": scaling.start,
    "streaming": scaling.streaming,
    "growth": scaling.growth,
    "memory": scaling.memory,
}

if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from: {' '.join(PARTS)}")
for name in sys.argv[1:] or PARTS:
    print(f"\n## {name}\n")
    PARTS[name]()
