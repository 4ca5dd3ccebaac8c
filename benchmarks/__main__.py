"""Print the benchmarks' tables: all, or those named on the command line."""

import os
import pkgutil
import subprocess
import sys
from pathlib import Path

folder = Path(__file__).parent
known = [module.name for module in pkgutil.iter_modules([str(folder)])]
known = [name for name in known if "\ndef main(" in (folder / f"{name}.py").read_text()]
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"No benchmark is named {', '.join(unknown)}. There are: {', '.join(known)}.")
# Ours and the peers' alike get one BLAS thread, as the command has.
environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
for name in sys.argv[1:] or known:
    print(f"\n## {name}", flush=True)
    code = f"from benchmarks.{name} import main; main()"
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=folder.parent, check=True)
