"""Lets one thread at a time build graphs. Evaluating them needs no lock.

As it compares constants, PyTensor changes the process's warning filters and puts them back, and
two threads doing so at once can leave them changed. Building is plain Python, so nothing is lost.
"""

import threading

BUILDING = threading.RLock()
