import functools
import gzip
import hashlib
import http.server
import threading
import zipfile

import numpy as np
import pooch
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from clipsgd_jax.experiments import classification, datasets, miniboone, tables

pytestmark = pytest.mark.slow

ELECTRICITY = (
    "date,day,period,nswprice,nswdemand,vicprice,vicdemand,transfer,class\n"
    "9,2,0.1,0.2,0.3,0.4,0.5,0.6,UP\n"
    "9,7,1,2,3,4,5,6,DOWN\n"
)
EVENTS = np.random.default_rng(0).normal(size=(30, 50))
EVENTS[4] = -999
MINIBOONE = " 12 18\n" + "".join("".join(f" {x: .6E}" for x in row) + "\n" for row in EVENTS)
IMAGES = np.arange(3 * 784).astype(np.uint8).reshape(3, 28, 28)
IMAGES_FILE = gzip.compress(np.array([2051, 3, 28, 28], ">i4").tobytes() + IMAGES.tobytes())
LABELS_FILE = gzip.compress(np.array([2049, 3], ">i4").tobytes() + bytes([7, 0, 9]))


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Point every source at a loopback server, and return the paths that it is asked for."""
    site, requests = tmp_path / "site", []
    site.mkdir()
    for name, member, text in [
        ("electricity.zip", "electricity.csv", ELECTRICITY),
        ("miniboone+particle+identification.zip", "MiniBooNE_PID.txt", MINIBOONE),
    ]:
        with zipfile.ZipFile(site / name, "w") as archive:
            archive.writestr(member, text)
    (site / "train-images-idx3-ubyte.gz").write_bytes(IMAGES_FILE)
    (site / "train-labels-idx1-ubyte.gz").write_bytes(LABELS_FILE)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    handler = functools.partial(Handler, directory=site)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as host:
        for name, source in list(vars(datasets).items()):
            if isinstance(source, datasets.Source):
                file = source.url.rpartition("/")[2]
                local = source._replace(
                    url=f"http://127.0.0.1:{host.server_port}/{file}",
                    sha256=hashlib.sha256((site / file).read_bytes()).hexdigest(),
                )
                monkeypatch.setattr(datasets, name, local)
        threading.Thread(target=host.serve_forever, args=(0.01,)).start()
        yield requests
        host.shutdown()


def test_electricity_is_downloaded_once(server):
    for _ in range(2):
        features, labels = datasets.electricity(None)
    assert server == ["/electricity.zip"]
    assert features.tolist() == [
        [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0, 1, 0, 0, 0, 0, 0],
        [1, 2, 3, 4, 5, 6, 0, 0, 0, 0, 0, 0, 1],
    ]
    assert labels.tolist() == [True, False]


def test_miniboone_and_mnist_downloads_are_parsed():
    features, labels = datasets.miniboone(None)
    assert_allclose(features, EVENTS, rtol=1e-6)
    assert labels.tolist() == [True] * 12 + [False] * 18
    images, digits = datasets.mnist(None)
    assert_array_equal(images, IMAGES)
    assert digits.tolist() == [7, 0, 9]


def test_a_download_with_the_wrong_checksum_is_not_kept(tmp_path):
    (tmp_path / "site" / "electricity.zip").write_bytes(b"something else")
    with pytest.raises(OSError, match=r"checksum is wrong.*elec2\.csv\.gz.*--data-dir"):
        datasets.electricity(None)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_failed_download_says_what_to_put_where(tmp_path):
    (tmp_path / "site" / "train-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(OSError, match=r"could not download.*DIR.mnist.train-labels"):
        datasets.mnist(None)


@pytest.mark.parametrize(
    ("load", "name"),
    [
        (datasets.electricity, "elec2.csv.gz"),
        (datasets.miniboone, "MiniBooNE_PID.txt"),
        (datasets.mnist, "mnist/train-images-idx3-ubyte.gz"),
    ],
)
def test_with_a_folder_nothing_is_downloaded(load, name, tmp_path, server):
    with pytest.raises(FileNotFoundError) as error:
        load(tmp_path)
    assert str(error.value).endswith(f"as {tmp_path / name}")
    assert server == []


def test_a_byte_order_mark_and_windows_line_ends_change_nothing(tmp_path):
    text = ELECTRICITY.replace("\n", "\r\n").encode("utf-8-sig")
    (tmp_path / "elec2.csv.gz").write_bytes(gzip.compress(text))
    assert_array_equal(datasets.electricity(tmp_path)[0], datasets.electricity(None)[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(ELECTRICITY.encode())[:-9], "ended before"),
        (ELECTRICITY.encode(), "Not a gzipped file"),
        (gzip.compress(b""), "no column 'period'"),
        (gzip.compress(ELECTRICITY.replace("UP", "1").encode()), "class must be DOWN or UP"),
        (gzip.compress(ELECTRICITY.replace("0.3,", "").encode()), "each of 9 cells"),
        (gzip.compress(ELECTRICITY.replace("9,7,", "9,0,").encode()), "day must be"),
    ],
    ids=["cut short", "not gzip", "empty", "labels", "ragged", "weekday"],
)
def test_a_damaged_table_is_named(content, message, tmp_path):
    (tmp_path / "elec2.csv.gz").write_bytes(content)
    with pytest.raises(ValueError, match=rf"cannot read .*elec2\.csv\.gz: .*{message}"):
        datasets.electricity(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [(MINIBOONE.replace("12 18", "12 19"), "promises 31 rows"), (MINIBOONE[7:], "first line must")],
    ids=["cut short", "no counts"],
)
def test_a_damaged_miniboone_file_is_named(text, message, tmp_path):
    (tmp_path / "MiniBooNE_PID.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        datasets.miniboone(tmp_path)


def test_the_stand_in_is_labelled_and_used_only_without_miniboone(tmp_path, capsys, monkeypatch):
    header = "fLength,fWidth,fSize,fConc,fConc1,fAsym,fM3Long,fM3Trans,fAlpha,fDist,class\n"
    rows = "".join("1," * 10 + f"{label}\n" for label in "gggghhh")
    (tmp_path / "magic04.csv.gz").write_bytes(gzip.compress((header + rows).encode()))
    with monkeypatch.context() as patch:
        patch.setattr(classification, "reproduce", lambda out, data, _, **names: (data, names))
        data, names = miniboone.reproduce(tmp_path, tmp_path)
    assert data.labels.tolist() == [True] * 4 + [False] * 3
    assert "stand_in" in names["name"] and "stand-in" in names["title"]
    assert "stand-in" in capsys.readouterr().err

    (tmp_path / "MiniBooNE_PID.txt").write_text(MINIBOONE)
    assert all("miniboone" in path.name for path in miniboone.reproduce(tmp_path, tmp_path))
    previous = tables.read(tmp_path / "miniboone.csv").where(method="previous_label")
    assert (previous["rows"], previous["mistakes"]) == (30, 2)


def test_the_real_files(data_dir):
    features, labels = datasets.electricity(data_dir)
    assert (features.shape, labels.sum()) == ((45_312, 13), 19_237)
    assert datasets.magic04(data_dir).labels.tolist() == [True] * 12_332 + [False] * 6_688
    assert datasets.mnist(data_dir).features.shape == (60_000, 28, 28)
