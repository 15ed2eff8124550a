"""Runs the benchmarks, each in a process of its own: all of them, or those that are named.

python tests/benchmarks/run.py [names]
"""

import subprocess
import sys
from pathlib import Path

NAMES = (
    "first_fit",
    "bootstrap",
    "regressions",
    "mixed_models",
    "scale",
    "backends",
    "importing",
    "posterior",
    "conflict",
    "vague_priors",
)


def main(names):
    if unknown := [name for name in names if name not in NAMES]:
        sys.exit(f"There is no benchmark {unknown[0]!r}. Choose from {', '.join(NAMES)}.")
    failed = []
    for name in names or NAMES:
        print(f"\n{name}", flush=True)
        script = Path(__file__).with_name(f"{name}.py")
        if subprocess.run([sys.executable, script], check=False).returncode:
            failed.append(name)
    return f"\nFailed, or short of the target: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
