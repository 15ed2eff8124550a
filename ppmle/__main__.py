"""Lets ``python -m ppmle`` stand for the ``ppmle`` command."""

from ppmle.cli import main

if __name__ == "__main__":
    main()
