"""Time mcl and its peers in turn, in one process: one torch build, thread count and allocator setting.

    python benchmarks/peers.py DATA_DIR [--threads N] [--only WORD] [--write]

It needs the peers (docs/speed.md). --write puts the table on that page.
"""

import argparse
import re
from pathlib import Path

import torch
from races import RACES

from mcl.runtime.hardware import keep_freed_memory
from mcl.runtime.progress import console
from mcl_tasks.experiments.prose import as_lines

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data_dir", type=Path)
parser.add_argument("--threads", type=int, default=1)
parser.add_argument("--only", default="")
parser.add_argument("--write", action="store_true")
arguments = parser.parse_args()
torch.set_num_threads(arguments.threads)
keep_freed_memory()
console.quiet = True

table = [["Work", "Peer", "Peer's time", "Our time", "Ratio", "Result: peer's; ours"]]
for race in RACES:
    for row in race(arguments.data_dir) if arguments.only in race.__name__ else ():
        times = [
            f"{1000 * each:.3g} ms" if each < 0.9995 else f"{each:,.{each < 100:d}f} s"
            for each in (row.peer_seconds, row.seconds)
        ]
        table.append([row.work, row.peer, *times, f"{row.peer_seconds / row.seconds:.1f}x", row.results])
        print(*table[-1], sep=" | ", flush=True)
if arguments.write and not arguments.only:
    page = Path(__file__).parents[1] / "docs" / "speed.md"
    text = "\n".join(["<!-- peers -->", *as_lines(table, "markdown"), "<!-- end -->"])
    page.write_text(re.sub(r"<!-- peers -->.*?<!-- end -->", lambda _: text, page.read_text(), count=1, flags=re.S))
