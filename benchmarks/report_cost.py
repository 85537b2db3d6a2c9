"""What the verdict and the report add to a run, in a fresh process, their imports included.

Usage: report_cost.py COMMAND TABLE [TARGET]
"""

import sys
import tempfile
import time

start = time.perf_counter()
import fitjax as fj  # noqa: E402

command, table, *target = sys.argv[1:]
trained = getattr(fj, command)(fj.MLP(), fj.load_data(table, target=target[0] if target else None))
name = trained.results["data"]
ran = time.perf_counter()
verdict = fj.diagnose(trained).verdict
diagnosed = time.perf_counter()
with tempfile.TemporaryDirectory() as folder:
    trained.report(f"{folder}/report.html")
seconds = (ran - start, diagnosed - ran, time.perf_counter() - diagnosed)
print(f"| {command} | {name} | {verdict} | {' | '.join(f'{each:.1f}' for each in seconds)} |")
