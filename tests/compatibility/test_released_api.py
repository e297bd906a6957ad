"""Each line of the released api.txt still holds, so each call that worked then works now.

`tests/project/test_api.py` holds today's api.txt to the code. This holds it to the release's.
"""

import ast
import re

import pytest

from support.released import ROOT, released_text

API = "tests/project/api.txt"
LINE = re.compile(r"(?P<name>.*?)(?:\((?P<parameters>[^:]*?)\))?(?P<bases>(?: < \w+)*)")
# The changelog has an upgrade step for each.
CHANGED_DEFAULTS = {
    ("unitybridge:wrap", "scene_reset"): "None",  # a game that subscribes needs a choice
    ("unitybridge.onnx:export", "clip"): "None",  # a model clips where its trainer did
    ("unitybridge.demo:write", "action_record"): "'same'",  # as mlagents-learn reads it
    ("unitybridge.sb3:UnityVecEnv", "images"): "'auto'",  # depths are not rounded unasked
}


def read(text):
    """By name, each line's bases, and its parameters' kinds and defaults in their order."""
    lines = map(LINE.fullmatch, text.replace("wrap().", "wrap.").splitlines())
    return {
        each["name"]: (set(each["bases"].split(" < ")), parameters(each["parameters"]))
        for each in lines
    }


def parameters(text):
    if text is None:
        return None
    text = re.sub(r"<[^<>]*>", lambda found: repr(found[0]), text)  # such as <factory>
    arguments = ast.parse(f"def f({text}): pass").body[0].args
    by_position = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(by_position) - len(arguments.defaults)) + arguments.defaults
    found = {
        each.arg: ((at, each in arguments.posonlyargs), default and ast.unparse(default))
        for at, (each, default) in enumerate(zip(by_position, defaults, strict=True))
    }
    for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        found[each.arg] = "keyword", default and ast.unparse(default)
    if arguments.vararg:
        found["*"] = len(by_position), "()"
    if arguments.kwarg:
        found["**"] = "keyword", "{}"
    return found


def breaks(released, current):
    now = read(current)
    for name, (bases, old) in read(released).items():
        if name not in now:
            yield f"{name} is gone"
            continue
        new_bases, new = now[name]
        if not bases <= new_bases:
            yield f"{name} has lost a base class"
        if (old is None) != (new is None):
            yield f"{name} has become callable, or is so no longer"
        elif old is not None:
            for key, (kind, default) in old.items():
                if new.get(key) != (kind, CHANGED_DEFAULTS.get((name, key), default)):
                    yield f"{name} has changed its parameter {key}"
            for key in new.keys() - old.keys():
                if new[key][1] is None:
                    yield f"{name} needs the new parameter {key}"


def test_every_released_name_takes_the_same_parameters_with_the_same_defaults():
    assert list(breaks(released_text(API), (ROOT / API).read_text())) == []


@pytest.mark.parametrize(
    ("current", "is_broken"),
    [
        ("m:f(a, b=1, d=0, *, c=2, e=None, **options) < Base < Other", False),
        ("m:g(a, b=1, *, c=2, **options) < Base", True),
        ("m:f(a, b=2, *, c=2, **options) < Base", True),
        ("m:f(a, d=0, b=1, *, c=2, **options) < Base", True),
        ("m:f(a, *, b=1, c=2, **options) < Base", True),
        ("m:f(a, /, b=1, *, c=2, **options) < Base", True),
        ("m:f(a, b=1, *, c=2, d, **options) < Base", True),
        ("m:f(a, b=1, *, c=2) < Base", True),
        ("m:f(a, b=1, *, c=2, **options)", True),
        ("m:f < Base", True),
    ],
)
def test_only_optional_parameters_may_be_added(current, is_broken):
    assert bool(list(breaks("m:f(a, b=1, *, c=2, **options) < Base", current))) == is_broken
