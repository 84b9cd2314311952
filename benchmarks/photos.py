"""How quickly photos are embedded, and how a large pile is handled once it is cached.

python benchmarks/photos.py speed FOLDER     any photos
python benchmarks/photos.py pile FOLDER      class folders of photos; it needs 2 GB of disk for a while
"""

import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
import transformers
from PIL import Image

from mcl.runtime.hardware import keep_freed_memory
from mcl_tasks import Classifier
from mcl_tasks.inputs.base import Embedded
from mcl_tasks.inputs.embedding import Remembered, embed
from mcl_tasks.inputs.images.hub import DEFAULT_BACKBONE
from mcl_tasks.inputs.images.photos import Photos
from mcl_tasks.inputs.images.reading import image_files

ROUNDS, PILE = 7, 100_000


@torch.no_grad()
def speed(folder):
    """From files to features, past the cache. Each takes its turn at the same batch; the first turn only warms up."""
    keep_freed_memory()
    processor = transformers.AutoImageProcessor.from_pretrained(DEFAULT_BACKBONE)
    network = transformers.AutoModel.from_pretrained(DEFAULT_BACKBONE)
    ours, paths = Photos.of_backbone("photos", "cpu", mixed_precision=True), list(image_files(folder))

    def plain(batch):
        return network(**processor([Image.open(path).convert("RGB") for path in batch], return_tensors="pt"))[0][:, 0]

    rates, cosines = {"transformers": [], "mcl": []}, []
    for turn in range(ROUNDS + 1):
        batch, features = paths[turn :: ROUNDS + 1][: ours.at_once], []
        for name, work in (("transformers", plain), ("mcl", lambda batch: [e.features[0] for e in ours.embed(batch)])):
            start = time.process_time()
            features.append(torch.stack([*work(batch)]))
            rates[name].append(len(batch) / (time.process_time() - start))
        cosines += torch.cosine_similarity(*features).tolist()
    theirs, mine = (median(each[1:]) for each in rates.values())
    print(f"Photos per CPU second: transformers in fp32 {theirs:.1f}, mcl {mine:.1f} ({mine / theirs:.2f}x)")
    print(f"mcl ran in {'bf16' if ours.precision.bf16 else 'fp32'}; the lowest cosine of the two is {min(cosines):.6f}")


def pile(folder):
    """The pile's files are stand-ins, and the cache is given real photos' features for them, with noise."""
    photos, paths = Photos.of_backbone("photos", "cpu", mixed_precision=True), list(image_files(folder))
    real = torch.stack([each.features for batch in embed(photos, paths) for _, each in batch])
    model, spread = Classifier().fit(paths[::5], [path.parent.name for path in paths[::5]]), real.std(0)
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["MCL_CACHE_DIR"] = "cache"
        model.save("model")
        Classifier().suggest([])  # Notes the backbone in this cache too.

        def stand_in(index):
            path = Path("pile", str(index // 1000), f"{index}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(str(index))
            features = real[index % len(real)] + 0.3 * spread * torch.randn_like(spread)
            return photos.key(path), Embedded(features, photos.key(path).hex()[:16])

        with closing(Remembered(photos.identity())) as cache:
            for start in range(0, PILE, 1000):
                cache.add(dict(map(stand_in, range(start, start + 1000))))
        for command in ("suggest pile --count 100", "predict model pile --json"):
            child = subprocess.Popen([sys.executable, "-m", "mcl_cli", *command.split()], stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(child.pid, 0)
            seconds, memory = used.ru_utime + used.ru_stime, used.ru_maxrss / 1e6
            print(f"mcl {command}: status {status}, {seconds:.0f} CPU seconds, {memory:.2f} GB at most")


if __name__ == "__main__":
    {"speed": speed, "pile": pile}[sys.argv[1]](Path(sys.argv[2]).resolve())
