"""``import ppmle`` beside ``import pymc``, each in new processes with their bytecode cached.

python tests/benchmarks/importing.py
"""

import os
import subprocess
import sys

from timing import timed


def seconds(module):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", f"import {module}"]
    subprocess.run(command, env=environment, check=True)
    return timed(lambda: subprocess.run(command, env=environment, check=True))[0]


def main():
    ours, theirs = seconds("ppmle"), seconds("pymc")
    print(f"ppmle {ours:.2f} s, pymc {theirs:.2f} s: {ours / theirs:.2f} times as long")


if __name__ == "__main__":
    main()
