"""Timing, memory and R helpers. Import this first: it limits BLAS to one core."""

import os

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

import subprocess  # noqa: E402
import tempfile  # noqa: E402
import time  # noqa: E402
import tracemalloc  # noqa: E402
import warnings  # noqa: E402
from pathlib import Path  # noqa: E402

import pandas as pd  # noqa: E402
import statsmodels.tools.sm_exceptions  # noqa: E402, F401 (turns warnings on, so it goes first)

warnings.simplefilter("ignore")


def seconds(call, setup=None, repeats=5, budget=3.0):
    """The least CPU time of `call`, given a fresh `setup()` each time if there is one."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        arguments = () if setup is None else (setup(),)
        start = time.process_time()
        call(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def peak_bytes(call):
    """The most memory that `call` holds at once."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def run_r(code, **frames):
    """Run R code with each frame bound to its name, and return the numbers on its last line.

    The code may call `seconds(expr, repeats)`. Rscript comes from RSCRIPT, else from the PATH.
    """
    prelude = """seconds <- function(expr, repeats = 3) {
        code <- substitute(expr); env <- parent.frame()
        min(replicate(repeats, sum(system.time(eval(code, env))[1:2]))) }\n"""
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in frames.items():
            frame.to_csv(Path(folder, f"{name}.csv"), index=False)
            prelude += f'{name} <- read.csv("{name}.csv", stringsAsFactors = TRUE)\n'
        Path(folder, "run.R").write_text(prelude + code)
        command = [os.environ.get("RSCRIPT", "Rscript"), "run.R"]
        output = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
    return [float(word) for word in output.stdout.strip().splitlines()[-1].split()]


def show(rows):
    """Print a list of dicts as a table."""
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format), flush=True)
