"""TensorFlow Datasets, read without TensorFlow and decoded once."""

import itertools
import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow_datasets as tfds

from fitjax.data import images
from fitjax.data.cache import cached
from fitjax.data.roles import PARTS
from fitjax.data.source import Source
from fitjax.data.stored import Stored
from fitjax.errors import InputError, listing, unknown

# A version starts with a digit, and a split with a letter.
ADDRESS = re.compile(r"(?P<name>[^:]+(?::[\d*][\d.*]*)?)(?::(?P<splits>[A-Za-z].*))?")
RECORDS_PER_READ = 1024


def read_tfds(address: str, size: tuple[int, ...] | None) -> Source:
    """`address` is `NAME` or `NAME:SPLITS`, as in `mnist:train[:10%],validation=train[90%:]`."""
    if not (parsed := ADDRESS.fullmatch(address)):
        raise InputError(f"Write tfds:{address} as tfds:NAME, or as tfds:NAME:train[:10%],test.")
    builder = _prepared(parsed["name"])
    info, parts = builder.info, _parts(builder.info, parsed["splits"])
    inputs, target = _supervised(info)

    def write(folder: Path) -> None:
        _write(folder, builder, parts, inputs, target, size)

    # Preparing a set again rewrites its description.
    version = (builder.data_path / "dataset_info.json").stat().mtime, info.as_json
    folder = cached((builder.data_dir, parts, size), version, write)
    table = pd.read_parquet(folder / "table.parquet")
    split = np.repeat(list(parts), [info.splits[part].num_examples for part in parts.values()])
    features = _flat(info.features)
    for name, feature in features.items():
        if name in table and isinstance(feature, tfds.features.ClassLabel):
            table[name] = _class_names(table[name], feature.names, name == target)
    is_class = isinstance(features[target], tfds.features.ClassLabel)
    labels = table.pop(target)
    source = Source(builder.name, table, labels, split, "classification" if is_class else None)

    if (folder / "pixels").exists():
        pixels, unreadable = images.open_images(folder)
        if unreadable:
            raise InputError(f"Cannot decode {listing(unreadable.values(), 3)} of tfds:{address}.")
        return source._replace(inputs=pixels, labels=labels.to_numpy())
    if (folder / "array").exists():
        feature = features[inputs[0]]
        array = np.memmap(folder / "array", feature.np_dtype, "r").reshape(-1, *feature.shape)
        return source._replace(inputs=Stored.of(array), labels=labels.to_numpy())
    # A `Text` feature of one word a row is a category, or an id.
    texts = [n for n in inputs if isinstance(features[n], tfds.features.Text)]
    return source._replace(text=[n for n in texts if table[n].str.contains(" ").mean() > 0.5])


def _prepared(name: str) -> Any:
    # Community data sets are looked up in a bucket, even to say that a name is unknown.
    with tfds.core.visibility.set_availables_tmp([tfds.core.visibility.DatasetType.TFDS_PUBLIC]):
        try:
            if name.startswith(("/", ".", "~")):
                return tfds.builder_from_directory(Path(name).expanduser())
            builder = tfds.builder(name, data_dir=tfds.core.constants.get_default_data_dir())
        except tfds.core.DatasetNotFoundError as error:
            known = tfds.list_builders(with_community_datasets=False)
            raise unknown("TFDS data set", name, known) from error
        except (ValueError, AssertionError, OSError) as error:
            raise InputError(f"Cannot open tfds:{name}: {str(error)[:300]}") from error
    if builder.is_prepared():
        return builder
    if not find_spec("tensorflow"):
        raise InputError(
            f"tfds:{name} is not yet prepared in {builder.data_dir}, and preparing needs "
            "TensorFlow: `pip install 'fitjax[tfds]'`. Or point TFDS_DATA_DIR at a prepared copy."
        )
    try:
        builder.download_and_prepare()
    except Exception as error:  # a builder may raise anything
        raise InputError(f"Cannot prepare tfds:{name}: {str(error)[:300]}") from error
    return builder


def _parts(info: Any, text: str | None) -> dict[str, str]:
    """The split expression for each of train, validation and test."""
    usual = [name for name in info.splits if name in PARTS] or list(info.splits)[:1]
    asked = text.split(",") if text else usual
    parts: dict[str, str] = {}
    for entry in asked:
        part, _, split = entry.strip().rpartition("=")
        # A split by itself is all the data. Among several, its name says what it is for.
        part = PARTS.get(part or (re.split(r"[\[+]", split)[0] if len(asked) > 1 else "train"), "")
        if not part or part in parts:
            raise InputError(
                f"Say what {entry!r} is for, as in train=train[:80%],validation=train[80%:],test."
            )
        parts[part] = split

    spans: list[tuple[str, int, int]] = []
    for split in parts.values():
        try:
            files = info.splits[split].file_instructions
        except (KeyError, ValueError, AssertionError) as error:
            raise InputError(
                f"{info.name} has no split {split!r}. Take or slice one of {listing(info.splits)}, "
                "as in train[:10%]."
            ) from error
        if not info.splits[split].num_examples:
            raise InputError(f"The slice {split!r} of {info.name} has no rows. Widen it.")
        spans += [(file.filename, file.skip, file.skip + file.take) for file in files]
    if any(a[0] == b[0] and b[1] < a[2] for a, b in itertools.pairwise(sorted(spans))):
        raise InputError(f"The splits {listing(parts.values())} share rows. Slice them apart.")
    return {part: parts[part] for part in ("train", "validation", "test") if part in parts}


def _supervised(info: Any) -> tuple[list[str], str]:
    """The input features and the target: as the set declares them, else by their kinds."""
    features = _flat(info.features)
    if info.supervised_keys and isinstance(target := info.supervised_keys[1], str):
        keys = _flat({"": info.supervised_keys[0]}).values()
        inputs = [name for name in features if name.partition("/")[0] in keys]
    else:
        classes = [n for n, f in features.items() if isinstance(f, tfds.features.ClassLabel)]
        target = "label" if "label" in features else [*features, *classes][-1]
        inputs = [name for name in features if name != target]
    arrays = [name for name in inputs if len(features[name].shape) > 1]
    if target not in features or features[target].shape or len(arrays) > 1:
        raise InputError(
            f"fitjax needs one label for an image, a text or a row, and {info.name} has "
            f"{listing(features)}. Load it with TFDS, and pass the arrays."
        )
    return arrays or inputs, target


def _write(
    folder: Path,
    builder: Any,
    parts: dict[str, str],
    inputs: list[str],
    target: str,
    size: tuple[int, ...] | None,
) -> None:
    feature, rows = _flat(builder.info.features)[inputs[0]], list[dict[str, Any]]()
    is_array = len(feature.shape) > 1

    def read() -> Iterator[Any]:
        """Yields each first input, and collects the table on the way."""
        rows.clear()
        for example in _examples(builder, list(parts.values())):
            rows.append(dict(_cells(example, [target] if is_array else [*inputs, target])))
            yield example[inputs[0]]

    if isinstance(feature, tfds.features.Image):
        if size is None and None not in feature.shape:
            size = feature.shape[:2]

        def files() -> Iterator[images.File]:
            known = sum(
                builder.info.splits[s].num_examples for p, s in parts.items() if p != "test"
            )
            return (images.File(f"image {i}", bytes(x), i >= known) for i, x in enumerate(read()))

        if size and len(size) == 2 and feature.shape[2]:
            size = (*size, 1 if feature.shape[2] == 1 else 3)
        images.write_images(folder, files, size)
    elif is_array:
        if None in feature.shape:
            raise InputError(f"The arrays {inputs[0]!r} differ in shape. Pad them, and pass those.")
        with (folder / "array").open("wb") as file:
            file.writelines(np.asarray(each, feature.np_dtype).tobytes() for each in read())
    else:
        for _ in read():
            pass
    pd.DataFrame(rows).to_parquet(folder / "table.parquet")


def _cells(example: Mapping[str, Any], names: list[str]) -> Iterator[tuple[str, Any]]:
    for name in names:
        value = np.asarray(example[name]).tolist()
        if isinstance(value, list):  # a vector is a column for each of its numbers
            yield from ((f"{name}/{place}", item) for place, item in enumerate(value))
        else:
            yield name, value.decode(errors="replace") if isinstance(value, bytes) else value


def _examples(builder: Any, splits: list[str]) -> Iterator[dict[str, Any]]:
    """With their images still encoded."""
    features = _flat(builder.info.features)
    parser = tfds.core.example_parser.ExampleParserNp(builder.info.features.get_serialized_info())
    packed = {n: f for n, f in features.items() if type(f) is tfds.features.Tensor and f.shape}
    for record in itertools.chain.from_iterable(_records(builder, split) for split in splits):
        example = _flat(parser.parse_example(record))
        yield example | {name: f.decode_example_np(example[name]) for name, f in packed.items()}


def _records(builder: Any, split: str) -> Iterator[bytes]:
    if builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
        from grain.experimental import TFRecordIterDataset

        for file in builder.info.splits[split].file_instructions:
            records = TFRecordIterDataset(file.filename)
            yield from itertools.islice(records, file.skip, file.skip + file.take)
        return
    raw = tfds.decode.DeserializeMethod.RAW_BYTES
    source = builder.as_data_source(split, deserialize_method=raw)
    for first in range(0, len(source), RECORDS_PER_READ):
        yield from source.__getitems__(range(first, min(first + RECORDS_PER_READ, len(source))))


def _class_names(numbers: pd.Series, names: list[str], is_target: bool) -> pd.Series:
    """-1 is a missing label. Classes that are named by their numbers stay numbers."""
    if is_target and names == [str(number) for number in range(len(names))]:
        return numbers.where(numbers >= 0)
    named = numbers.map(dict(enumerate(names)))
    return named if is_target else named.astype("category")


def _flat(tree: Any, prefix: str = "") -> dict[str, Any]:
    """The leaves of nested features or values, by path."""
    if not isinstance(tree, Mapping | tfds.features.FeaturesDict):
        return {prefix[:-1]: tree}
    return {k: v for name in tree.keys() for k, v in _flat(tree[name], f"{prefix}{name}/").items()}  # noqa: SIM118
