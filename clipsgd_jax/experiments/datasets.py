"""The real data sets: read from a folder, or downloaded once and checked against a checksum."""

import contextlib
import gzip
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pooch


class Source(NamedTuple):
    """A download, and the name that its content has in a data folder."""

    url: str
    sha256: str
    name: str
    member: str | None = None
    """The file inside the download, if that is a zip archive."""


class Labelled(NamedTuple):
    features: np.ndarray
    labels: np.ndarray


ELECTRICITY = Source(
    "https://maxhalford.github.io/files/datasets/electricity.zip",
    "67f1717e40fca99f4dea6aa88c3de6ce47256c352635c66e3fe111da065407e9",
    "elec2.csv.gz",
    "electricity.csv",
)
MINIBOONE = Source(
    "https://archive.ics.uci.edu/static/public/199/miniboone+particle+identification.zip",
    "af4573ca81797ca1c5bfc623f0fdf26ed07e626e2717c322224f96e8795f8752",
    "MiniBooNE_PID.txt",
    "MiniBooNE_PID.txt",
)
MNIST_IMAGES = Source(
    "https://ossci-datasets.s3.amazonaws.com/mnist/train-images-idx3-ubyte.gz",
    "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "mnist/train-images-idx3-ubyte.gz",
)
MNIST_LABELS = Source(
    "https://ossci-datasets.s3.amazonaws.com/mnist/train-labels-idx1-ubyte.gz",
    "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "mnist/train-labels-idx1-ubyte.gz",
)
MAGIC04 = "magic04.csv.gz"


def _advice(source: Source, folder: Path) -> str:
    what = source.url if source.member is None else f"{source.member} from {source.url}"
    packed = ", gzipped," if source.member and source.name.endswith(".gz") else ""
    return f"save {what}{packed} as {folder / source.name}"


def _locate(source: Source, data_dir: Path | None) -> Path:
    if data_dir is not None:
        path = data_dir / source.name
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing: {_advice(source, data_dir)}")
        return path
    cache, name = pooch.os_cache("clipsgd") / "data", source.url.rpartition("/")[2]
    try:
        return Path(pooch.retrieve(source.url, f"sha256:{source.sha256}", name, cache))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
        raise OSError(
            f"could not download {name} ({cause}): {_advice(source, Path('DIR'))} "
            "and pass --data-dir DIR"
        ) from error


@contextlib.contextmanager
def _open(path: Path, member: str | None = None) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Yield a file's content. An error in reading or parsing it names the file."""
    try:
        if path.suffix == ".zip" and member is not None:
            with zipfile.ZipFile(path) as archive, archive.open(member) as file:
                yield file
        else:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as content:
                yield content
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def _csv(content: bytes, columns: list[str], classes: tuple[str, str]) -> Labelled:
    """The named columns, and whether the column ``class`` holds the second of the classes."""
    header, *rows = (line.split(",") for line in content.decode("utf-8-sig").split() or [""])
    if missing := [name for name in [*columns, "class"] if name not in header]:
        raise ValueError(f"it has no column {missing[0]!r}")
    if not rows or any(len(row) != len(header) for row in rows):
        raise ValueError(f"it must have rows, each of {len(header)} cells")
    cells = np.array(rows)
    labels = cells[:, header.index("class")]
    if unknown := set(labels.tolist()) - set(classes):
        raise ValueError(f"class must be {' or '.join(classes)}, got {min(unknown)!r}")
    features = cells[:, [header.index(name) for name in columns]].astype(float)
    return Labelled(features, labels == classes[1])


def electricity(data_dir: Path | None) -> Labelled:
    """Six numbers and the one-hot weekday for each half hour, and whether the price went up."""
    columns = ["period", "nswprice", "nswdemand", "vicprice", "vicdemand", "transfer", "day"]
    with _open(_locate(ELECTRICITY, data_dir), ELECTRICITY.member) as file:
        cells, labels = _csv(file.read(), columns, ("DOWN", "UP"))
        weekday = cells[:, -1:] == np.arange(1, 8)
        if not weekday.any(axis=1).all():
            raise ValueError("day must be a whole number from 1 to 7")
    return Labelled(np.hstack([cells[:, :-1], weekday]), labels)


def miniboone(data_dir: Path | None) -> Labelled:
    """Fifty numbers for each event, and whether it is signal. All the signal comes first."""
    with _open(_locate(MINIBOONE, data_dir), MINIBOONE.member) as file:
        counts = file.readline().split()
        if len(counts) != 2 or not all(count.isdigit() for count in counts):
            raise ValueError("its first line must hold the numbers of signal and background rows")
        signal, background = map(int, counts)
        features = np.loadtxt(file, ndmin=2)
        if features.shape != (signal + background, 50):
            raise ValueError(
                f"its first line promises {signal + background} rows of 50 numbers, "
                f"but it has {len(features)} rows of {features.shape[1]}"
            )
    return Labelled(features, np.arange(len(features)) < signal)


def magic04(data_dir: Path) -> Labelled:
    """Ten numbers for each simulated shower, and whether it is a gamma ray. Those come first."""
    names = "Length Width Size Conc Conc1 Asym M3Long M3Trans Alpha Dist"
    with _open(data_dir / MAGIC04) as file:
        return _csv(file.read(), [f"f{name}" for name in names.split()], ("h", "g"))


def _idx(path: Path, magic: int, shape: tuple[int, ...]) -> np.ndarray:
    with _open(path) as file:
        found, count, *sizes = np.frombuffer(file.read(8 + 4 * len(shape)), ">i4").tolist()
        if (found, *sizes) != (magic, *shape):
            raise ValueError(f"it is not an IDX file of type {magic} with items of shape {shape}")
        return np.frombuffer(file.read(), np.uint8).reshape(count, *shape)


def mnist(data_dir: Path | None) -> Labelled:
    """The training images, as bytes of shape (n, 28, 28), and their digits."""
    images = _idx(_locate(MNIST_IMAGES, data_dir), 2051, (28, 28))
    digits = _idx(_locate(MNIST_LABELS, data_dir), 2049, ())
    if len(images) != len(digits):
        raise ValueError(f"MNIST has {len(images)} images here, but {len(digits)} labels")
    return Labelled(images, digits)
