"""Small files in each official layout, the cache, and downloads from a loopback server."""

import hashlib
import io
import os
import pickle
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mcl import UserError
from mcl_tasks import Classifier, Images
from mcl_tasks.classification.datasets import layouts, source
from mcl_tasks.classification.datasets.catalogue import DATA_SETS
from mcl_tasks.classification.datasets.downloads import download
from mcl_tasks.classification.datasets.pickles import read_pickle
from mcl_tasks.inputs.cache import Row, Store, cache_folder

SPLITS = ("train", "val", "test")


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png")
    return buffer.getvalue()


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def plain(split, index, size=84):
    """A picture whose colour says which class it is of."""
    return np.full((size, size, 3), (SPLITS.index(split), index, 200), np.uint8)


def two_classes(name):
    return [(split, index, DATA_SETS[name].split()[split][index]) for split in SPLITS for index in range(2)]


def folders(name):
    for split, index, label in two_classes(name):
        put(f"{DATA_SETS[name].folder}/{split}/{label}/1.png", png(plain(split, index)))


def feat(name):
    for split in SPLITS:
        rows = [(index, label) for where, index, label in two_classes(name) if where == split]
        put(f"{name}/{split}.csv", "filename,label,more\n" + "".join(f"{label}.png,{label},x\n" for _, label in rows))
        for index, label in rows:
            put(f"{name}/images/{label}.png", png(plain(split, index)))


def mini(name):
    for split, file in layouts.MINI_PICKLES.items():
        labels = {label: [1 - index] for where, index, label in two_classes(name) if where == split}
        put(
            f"{name}/{file}",
            pickle.dumps({"image_data": np.stack([plain(split, 1), plain(split, 0)]), "class_dict": labels}),
        )


def tiered(name):
    for split, (images, labels) in layouts.TIERED_PICKLES.items():
        put(f"{name}/{images}", pickle.dumps([png(plain(split, 0)), np.frombuffer(png(plain(split, 1)), np.uint8)]))
        put(f"{name}/{labels}", pickle.dumps({"label_specific": np.arange(2)}, protocol=2))


def mini_of_ren(name):
    mini(name)
    Path(name, layouts.MINI_PICKLES["val"]).rename(f"{name}/mini-imagenet-cache-val.pkl")


def tiered_of_learn2learn(name):
    tiered(name)
    for path in list(Path(name).iterdir()):
        put(path.name.replace("imagenet-", "imagenet/"), path.read_bytes())
        path.unlink()
    Path(name).rmdir()


def cifar(name):
    classes = two_classes(name)
    data = np.stack([plain(split, index, 32).transpose(2, 0, 1).flatten() for split, index, _ in classes])
    put(
        "cifar100/cifar-100-python/meta", pickle.dumps({b"fine_label_names": [label.encode() for *_, label in classes]})
    )
    for part, rows in (("train", [0, 1, 2]), ("test", [3, 4, 5])):
        put(f"cifar100/cifar-100-python/{part}", pickle.dumps({b"data": data[rows], b"fine_labels": rows}, protocol=2))


def cub(name):
    for split, index, label in two_classes(name):
        put(f"cub/CUB_200_2011/images/{label}/1.png", png(np.pad(plain(split, index), ((20, 0), (10, 0), (0, 0)))))
    put(
        "cub/CUB_200_2011/images.txt",
        "".join(f"{n} {label}/1.png\n" for n, (*_, label) in enumerate(two_classes(name))),
    )
    put("cub/CUB_200_2011/bounding_boxes.txt", "".join(f"{n} 10.0 20.0 99.0 99.0\n" for n in range(6)))


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *(("miniimagenet", layout) for layout in (folders, feat, mini, mini_of_ren)),
        *(("tieredimagenet", layout) for layout in (folders, tiered, tiered_of_learn2learn)),
        *(("fc100", cifar), ("cifar-fs", cifar), ("fc100", folders), ("cub", cub), ("cub", feat)),
    ],
)
def test_each_layout_gives_the_right_pixels_to_the_right_class(name, layout):
    layout(name)
    tasks = Images(name, data_dir=Path())
    for split in SPLITS:
        rows = tasks.rows(split)
        for row, index in zip(rows.values[rows.order], range(2), strict=True):
            np.testing.assert_array_equal(row, plain(split, index, tasks.preprocess.size))
    assert "not comparable with published figures" in tasks.notes()[0]


@pytest.mark.parametrize("data_dir", ["cub", "cub/CUB_200_2011"])
def test_the_data_folder_may_be_the_release_itself(data_dir):
    cub("cub")
    assert len(Images("cub", data_dir=data_dir).rows("test").names) == 2


def test_omniglot_is_inverted_and_turned():
    drawing = np.full((28, 28), 255, np.uint8)
    drawing[0, :5] = 0
    label = DATA_SETS["omniglot"].split()["val"][0]
    put(f"omniglot/images_background/{label}/1.png", png(drawing))
    rows = Images("omniglot", data_dir=Path()).rows("val")
    assert rows.names == [label, f"{label} turned 180", f"{label} turned 270", f"{label} turned 90"]
    np.testing.assert_array_equal(rows.values[rows.order[1], ..., 0], 255 - drawing[::-1, ::-1])


@pytest.mark.parametrize(
    ("name", "sizes"),
    {
        "omniglot": (1200, 100, 323),
        "omniglot-vinyals": (1028, 172, 423),
        "miniimagenet": (64, 16, 20),
        "cub": (100, 50, 50),
        "tieredimagenet": (351, 97, 160),
        "fc100": (60, 20, 20),
        "cifar-fs": (64, 16, 20),
    }.items(),
)
def test_splits_have_their_published_sizes_and_never_overlap(name, sizes):
    classes = DATA_SETS[name].split()
    assert tuple(map(len, classes.values())) == sizes
    assert len({label for labels in classes.values() for label in labels}) == sum(sizes)


def test_python_2_pickles_load():
    put("old.pkl", b"\x80\x02}U\x04dataU\x02\xff\x00s.")
    assert read_pickle(Path("old.pkl")) == {"data": "\xff\x00"}


def test_a_pickle_cannot_run_code():
    put("bad.pkl", b"cos\nmkdir\n(S'made'\ntR.")
    with pytest.raises(UserError, match=r"asks to run os\.mkdir"):
        read_pickle(Path("bad.pkl"))
    assert not Path("made").exists()


def test_the_cache_is_used_and_notices_changes(monkeypatch):
    monkeypatch.setenv("MCL_CACHE_DIR", "cache")
    folders("fc100")
    path = next(Path("cifar100/val").glob("*/1.png"))

    def brightest():
        return Images("fc100", data_dir=Path()).rows("val").values.max()

    assert brightest() == 200
    with monkeypatch.context() as patch:
        patch.delattr(layouts.Entry, "read")
        assert brightest() == 200
    before = path.stat()
    put(path, png(np.full((32, 32, 3), 250, np.uint8)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert brightest() == 250
    path.unlink()
    assert brightest() == 200
    for ending in ("sqlite", "bin"):
        next(cache_folder().rglob(f"*.{ending}")).write_text("damaged")
        assert brightest() == 200
    path.symlink_to("nowhere")
    with pytest.raises(UserError, match=r"1\.png cannot be read"):
        brightest()


def numbered(numbers):
    return (Row(np.full((2, 3), number, np.float32), str(number), bytes([number])) for number in numbers)


def test_writers_that_share_a_store_keep_each_row_with_its_key():
    def write(start):
        with Store(Path("a store #1?")) as store:
            for first in range(start, start + 40, 4):
                store.add(numbered(range(first, first + 4)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(0, 160, 40)))
    with Store(Path("a store #1?")) as store:
        found = store.find([bytes([number]) for number in range(200)])
    assert {key[0]: (row.values.mean(), row.note) for key, row in found.items()} == {n: (n, str(n)) for n in range(160)}


def test_an_interrupted_addition_leaves_no_row():
    def interrupted():
        yield from numbered([7, 8])
        raise KeyboardInterrupt

    with Store(Path("store")) as first, Store(Path("store")) as second:
        for number in (1, 2):
            with pytest.raises(KeyboardInterrupt):
                first.add(interrupted())
            second.add(numbered([number]))
    with Store(Path("store")) as store:
        assert (store.values()[:, 0, 0].tolist(), store.notes(), store.find([b"\7"])) == ([1, 2], ["1", "2"], {})


def test_cached_pixels_do_not_outlive_their_reader(monkeypatch):
    folders("fc100")
    assert Images("fc100", data_dir=Path()).rows("val").values.max() == 200
    monkeypatch.setattr(source, "READER_VERSION", -1)
    monkeypatch.delattr(layouts.Entry, "read")
    with pytest.raises(AttributeError, match="read"):
        Images("fc100", data_dir=Path()).rows("val")


def test_a_class_folder_may_have_a_name_that_is_no_text():
    for index in range(6):
        put(os.fsdecode(b"photos/caf\xe9 %d/\xff.png" % index), png(plain("val", index)))
    assert all(name.startswith("caf\\xe9") for name in Images("photos", ways=2).rows("val").names)


def tree(paths):
    for index, path in enumerate(paths.split()):
        put(f"photos/{path}/{index}.png", png(plain("val", index)))


@pytest.mark.parametrize(
    "paths",
    [
        "A/cat A/dog B/cat B/dog",
        "lernen/Cat lernen/Dog lernen/Eel prüfen/cat prüfen/dog",
        "seg_train/seg_train/cat seg_train/seg_train/dog seg_test/seg_test/cat seg_test/seg_test/dog seg_pred",
        "fold1/cat fold1/cat fold1/dog fold1 fold2/cat fold2/dog fold3/cat fold3/dog",
        "Training/cat Training/dog Validation/eel Validation/fox",
        "train_set/cat train_set/dog val extras",
    ],
)
def test_the_parts_of_a_data_set_are_never_taken_for_its_classes(paths, tiny_vit):
    tree(paths)
    for read in (Classifier(tiny_vit).add_folder, Images):
        with pytest.raises(UserError, match="split into"):
            read("photos")


@pytest.mark.parametrize(
    "paths",
    [
        "train car boat",
        "cat/images dog/images",
        "cat/tabby cat/manx dog/pug dog/collie",
        "cat cat cat/old cat/new dog dog dog/old dog/new",
        "cat/2020 cat/2021 dog/2020 dog/2021 eel fox gnu",
    ],
)
def test_a_class_may_keep_its_photos_in_folders(paths, tiny_vit):
    tree(paths)
    labels = [example.label for example in Classifier(tiny_vit).add_folder("photos").examples_]
    assert labels == sorted(path.split("/")[0] for path in paths.split())


def test_a_folders_own_split_is_known_in_other_spellings():
    tree("Training/a Training/b Validation/c Validation/d test_set/e test_set/f")
    assert Images("photos", ways=2).classes == {"train": ["a", "b"], "val": ["c", "d"], "test": ["e", "f"]}


@pytest.fixture
def serve():
    """Serves bytes on the loopback address. `length` may promise more than is sent. Like Zenodo, it wants a name."""
    pages = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body, length = pages[self.path]
            self.send_response(403 if "python-requests" in self.headers["User-Agent"] else 200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    def add(name, body, length=None):
        pages[f"/{name}"] = body, length or len(body)
        return f"http://127.0.0.1:{server.server_port}/{name}"

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        add.server = server
        yield add
        server.shutdown()


def archive(kind, members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") if kind == "zip" else tarfile.open(fileobj=buffer, mode="w:gz") as file:
        for name, body in members.items():
            if kind == "zip":
                file.writestr(name, body)
            else:
                member = tarfile.TarInfo(name)
                member.size = len(body)
                file.addfile(member, io.BytesIO(body))
    return buffer.getvalue(), hashlib.md5(buffer.getvalue()).hexdigest()


@pytest.mark.parametrize("kind", ["zip", "tgz"])
def test_the_data_command_downloads_and_verifies(kind, serve, cli, monkeypatch):
    body, md5 = archive(
        kind, {f"{label}/1.png": png(plain(split, index)) for split, index, label in two_classes("fc100")}
    )
    monkeypatch.setitem(DATA_SETS, "fc100", replace(DATA_SETS["fc100"], sources={serve(f"a.{kind}", body): md5}))
    assert [row["images"] for row in cli("data fc100 --data-dir data --json").json] == [2, 2, 2]
    states = {row["name"]: row["state"] for row in cli("data --data-dir data --json").json}
    assert (states["fc100"], states["cub"]) == ("present", "absent")


WHOLE = pickle.dumps({"image_data": np.zeros(1000)})


@pytest.mark.parametrize(
    ("name", "body", "length", "md5"),
    [
        ("page.zip", b"<html>", None, "0" * 32),
        ("other.zip", archive("zip", {"a/1.png": b""})[0], None, "0" * 32),
        ("page.pkl", b"<html>", None, None),
        ("cut.pkl", WHOLE[:500], len(WHOLE), None),
        ("short.pkl", WHOLE[:500], None, None),
    ],
    ids=range(5),
)
def test_a_bad_download_is_never_kept(name, body, length, md5, serve):
    with pytest.raises(UserError, match="Nothing was kept"):
        download({serve("good.pkl", WHOLE): None, serve(name, body, length): md5}, Path("data/set"))
    assert [path for path in Path().glob("data/*") if path.suffix != ".lock"] == []


def test_a_download_takes_the_place_of_an_empty_folder(serve):
    Path("data/set").mkdir(parents=True)
    download({serve("a.pkl", WHOLE): None}, Path("data/set"))
    assert Path("data/set/a.pkl").read_bytes() == WHOLE


def test_a_download_removes_what_a_killed_one_left(serve):
    put("data/.partial-set/set/half.pkl", WHOLE[:500])
    download({serve("a.pkl", WHOLE): None}, Path("data/set"))
    assert [path.name for path in Path("data").rglob("*.pkl")] == ["a.pkl"]


def test_no_connection_names_the_remedy(serve):
    address = serve("a.pkl", WHOLE)
    serve.server.shutdown()
    serve.server.server_close()
    with pytest.raises(UserError, match=r"no connection[\s\S]*--data-dir"):
        download({address: None}, Path("data/set"))


def test_an_archive_cannot_write_outside_its_folder(serve):
    members = {"fine": b"1", "../../escaped": b"2"}
    (zipped, zip_md5), (tarred, tar_md5) = archive("zip", members), archive("tgz", members)
    download({serve("a.zip", zipped): zip_md5}, Path("data/zipped"))
    with pytest.raises(UserError, match="outside"):
        download({serve("a.tgz", tarred): tar_md5}, Path("data/tarred"))
    assert os.listdir("data/zipped") == ["fine"]  # noqa: PTH208
    assert not list(Path().rglob("escaped"))


def test_the_real_cub_copy_reads(real):
    tasks = Images("cub", data_dir=real("cub").parent)
    rows = tasks.rows("test")
    assert set(rows.names) <= set(DATA_SETS["cub"].split()["test"])
    assert rows.counts.min() >= 41
    assert rows.values.flatten(1).float().std(1).min() > 1
