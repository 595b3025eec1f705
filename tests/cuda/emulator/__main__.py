"""Runs a module on the emulator: python -m tests.cuda.emulator gpuscale --backend cupy"""

import runpy
import sys

from . import install, why_not

if len(sys.argv) < 2 or why_not():
    sys.exit(why_not() or __doc__)
install()
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
