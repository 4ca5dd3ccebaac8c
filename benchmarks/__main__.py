"""Print the benchmarks' tables: all, or those named on the command line."""

import os
import pkgutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# These run one at a time, after the others, which share the cores.
TIMED = ("endurance", "features", "formats", "ingest", "multi_label", "pages", "sources", "speed")
FOLDER = Path(__file__).parent


def run(name):
    """Whether it worked. Its tables are printed together, once it ends."""
    # Ours and the peers' alike get one BLAS thread, as the command has.
    environment, began = {"OPENBLAS_NUM_THREADS": "1", **os.environ}, time.monotonic()
    command = [sys.executable, "-c", f"from benchmarks.{name} import main; main()"]
    done = subprocess.run(command, env=environment, cwd=FOLDER.parent, stdout=subprocess.PIPE)
    outcome = f"{'failed after ' if done.returncode else ''}{time.monotonic() - began:.0f} s"
    print(f"\n## {name} ({outcome})\n{done.stdout.decode()}", flush=True)
    return not done.returncode


known = [module.name for module in pkgutil.iter_modules([str(FOLDER)])]
known = [name for name in known if "\ndef main(" in (FOLDER / f"{name}.py").read_text()]
if unknown := set(names := sys.argv[1:] or known) - set(known):
    sys.exit(f"No benchmark is named {', '.join(unknown)}. There are: {', '.join(known)}.")
with ThreadPoolExecutor(os.cpu_count()) as pool:
    worked = list(pool.map(run, [name for name in names if name not in TIMED]))
worked += [run(name) for name in names if name in TIMED]
sys.exit(not all(worked))
