"""The default for tables beside its rivals, cross-validated over each table's series, with 3 rows known.

python benchmarks/folds.py TABLE TASK X Y [TABLE TASK X Y ...]
"""

import sys
from pathlib import Path
from statistics import fmean, geometric_mean

from mcl_tasks import plan

tables = [dict(zip(("table", "task", "x", "y"), sys.argv[at:], strict=False)) for at in range(1, len(sys.argv), 4)]
for forecast in (False, True):
    print("The first rows known" if forecast else "Random rows known")
    ratios, inside = [], []
    for table in tables:
        score = plan("regress", **table, forecast=forecast, fold="all").test()
        ratios.append(score.mean / score.beside["process"].mean)
        inside.append(score.beside["coverage"].mean)
        print(f"  {Path(table['table']).stem}, {score.distinct} series: {ratios[-1]:.3f} of the process's MSE")
        for each in (score, *score.beside.values()):
            print("   ", each)
        print("    less the process:", score - score.beside["process"])
    print(f"  Geometric mean {geometric_mean(ratios):.3f}; {fmean(inside):.1%} of rows inside the 90% interval")
