"""A file has the oldest version whose readers understand all of it."""

import copy
from pathlib import Path

import pytest

import plboost
from plboost.model import file, versions
from plboost.storage.container import unpack

SAMPLES = Path(__file__).parents[1] / "samples"


def version(content):
    return int.from_bytes(content[8:12], "little")


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*_v1*.plboost")), ids=lambda path: path.stem)
def test_a_model_of_version_1_is_saved_again_as_it_was(path):
    assert plboost.load(path).to_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    "add",
    [
        lambda header, sections: header.update(trend={}),
        lambda header, sections: sections.update(slopes=b""),
        lambda header, sections: header["options"].update(interval=0.9),
        lambda header, sections: header["target"].update(unit="m"),
        lambda header, sections: header["features"][0].update(kind="tags"),
        lambda header, sections: header["features"][0].update(words=[]),
        lambda header, sections: header["features"][1].update(encoding={"word": "a"}),
        lambda header, sections: header["features"][1].update(encoding={"part": "minute", "zone": None}),
        lambda header, sections: (
            header["target"].update(name=["a"]),
            header["options"].update(objective="binary"),
        ),
    ],
)
def test_any_new_content_makes_version_2(add):
    header, sections = unpack((SAMPLES / "encoded_v1.plboost").read_bytes(), file.MAGIC, 1, "model")
    assert versions.of_model(header, sections) == 1
    add(header := copy.deepcopy(header), sections)
    assert versions.of_model(header, sections) == 2
