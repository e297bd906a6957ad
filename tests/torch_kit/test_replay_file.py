"""A saved or pickled replay buffer goes on as the original would have."""

import copy
import errno
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch
from gymnasium import spaces

from unitybridge import UsageError, demo
from unitybridge.torch import ReplayBuffer

PICTURE = spaces.Box(0, 255, (3, 84, 84), np.uint8)
VECTOR = spaces.Box(-1, 1, (3,), np.float64)
NESTED = spaces.Dict(
    [
        ("zoom/é", spaces.Tuple([VECTOR, spaces.Discrete(7, start=-3)])),
        ("keys", spaces.MultiBinary(2)),
        (4, spaces.Box(0, 255, (2, 2), np.uint8)),
        ("nothing", spaces.Box(0, 1, (0,))),
    ]
)
HYBRID = spaces.Dict(continuous=VECTOR, discrete=spaces.MultiDiscrete([2, 3], start=[1, 0]))


def transition(n, obs_space=NESTED, action_space=HYBRID):
    obs_space.seed(n), action_space.seed(n)
    row = {name: obs_space.sample() for name in ("obs", "next_obs")}
    row |= {"action": action_space.sample(), "terminated": n % 2 == 0, "truncated": n % 3 == 0}
    if action_space is HYBRID:
        masks = {"action_mask": np.arange(5) != n % 5, "next_action_mask": np.arange(5) != n % 4}
        row |= masks | {"next_action": action_space.sample()}
    return row | {"reward": n}


def filled(rows, seed=3, **options):
    buffer = ReplayBuffer(8, NESTED, HYBRID, next_actions=True, masks=True, seed=seed, **options)
    for n in range(rows):
        buffer.add(**transition(n))
    return buffer


def exactly(value):
    if isinstance(value, dict):
        return [(key, exactly(part)) for key, part in value.items()]
    if isinstance(value, tuple):
        return tuple(map(exactly, value))
    return value if value is None else (value.dtype, value.tolist())


def through_a_file(buffer, path):
    buffer.save(path)
    return ReplayBuffer.load(path)


def through_a_pickle(buffer, path):
    path.write_bytes(pickle.dumps(buffer))
    return pickle.loads(path.read_bytes())


each_way = pytest.mark.parametrize("way", [through_a_file, through_a_pickle])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "buffer"


@each_way
@pytest.mark.parametrize("rows", [0, 3, 8, 13], ids=["empty", "partly", "full", "wrapped"])
def test_it_draws_and_overwrites_as_the_original_does(way, rows, path):
    original = filled(rows)
    if rows:
        original.sample(5)
    loaded = way(original, path)

    assert (len(loaded), loaded.capacity) == (min(rows, 8), 8)
    for n in range(100, 110):
        for buffer in (original, loaded):
            buffer.add(**transition(n))
        assert exactly(vars(loaded.sample(9))) == exactly(vars(original.sample(9)))
    with pytest.raises(UsageError, match=r"action\['discrete'\] holds 0"):
        loaded.add(**transition(0) | {"action": {"continuous": [0, 0, 0], "discrete": [0, 0]}})


@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.Philox, np.random.SFC64])
def test_a_generator_given_as_the_seed_goes_on_too(bits, path):
    original = filled(8, np.random.Generator(bits(1)))
    loaded = through_a_file(original, path)
    assert loaded.sample(30).reward.tolist() == original.sample(30).reward.tolist()


@each_way
def test_the_size_follows_the_rows_and_not_the_capacity(way, path):
    buffer = ReplayBuffer(1000, PICTURE, spaces.Discrete(2))
    for n in range(16):
        buffer.add(**transition(n, PICTURE, spaces.Discrete(2)))

    assert len(way(buffer, path)) == 16
    assert 0 < path.stat().st_size - 16 * 2 * 3 * 84 * 84 < 100_000


def test_columns_of_many_megabytes_come_back_whole(path):
    space = spaces.Box(0, 255, (2500, 2500), np.uint8)
    original = ReplayBuffer(4, space, spaces.Discrete(2), seed=0)
    for n, obs in enumerate(
        np.random.default_rng(0).integers(256, size=(3, 2500, 2500), dtype="B")
    ):
        original.add(obs=obs, action=0, reward=n, next_obs=~obs, terminated=False, truncated=False)
    ours, theirs = through_a_file(original, path).sample(8), original.sample(8)

    assert set(ours.reward.tolist()) == {0, 1, 2}
    assert torch.equal(ours.obs, theirs.obs) and torch.equal(ours.next_obs, theirs.next_obs)


def test_a_deep_copy_shares_no_row():
    original = filled(8)
    twin = copy.deepcopy(original)
    twin.add(**transition(50))
    assert set(original.sample(200).reward.tolist()) == set(range(8))


def test_numpy_reads_the_columns_with_no_pickle(path):
    filled(3).save(path)
    with np.load(path, allow_pickle=False) as columns:
        assert columns["reward.0"].tolist() == [0, 1, 2]
        assert json.loads(columns["replay_buffer.json"])["version"] == 1


def rewrite(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["replay_buffer.json"] = json.dumps(json.loads(members["replay_buffer.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def test_samples_go_to_the_saved_device_or_the_given_one(path):
    assert through_a_file(filled(2, device="meta"), path).sample(1).reward.is_meta
    rewrite(path, device="cuda:99")
    with pytest.raises(UsageError, match=r"'cuda:99'.*device='cpu'"):
        ReplayBuffer.load(path)
    assert ReplayBuffer.load(path, device="cpu").sample(1).reward.is_cpu


def test_a_save_that_fails_leaves_the_earlier_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    filled(2).save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(UsageError, match="No space left"):
        filled(5).save(path)

    assert len(ReplayBuffer.load(path)) == 2
    assert list(path.parent.iterdir()) == [path]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    filled(2).save("~/buffer")
    assert len(ReplayBuffer.load(tmp_path / "home" / "buffer")) == 2


def test_a_key_that_json_cannot_hold_is_named(path):
    with pytest.raises(UsageError, match=r"key \(1, 2\)"):
        ReplayBuffer(1, spaces.Dict({(1, 2): VECTOR}), VECTOR).save(path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "cannot be read"),
        (lambda path: path.write_bytes(b""), "is an empty file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "cut short or damaged"),
        (lambda path: path.write_bytes(pickle.dumps(filled(1))), r"pickle.*save\(path\)"),
        (lambda path: torch.save({}, path), "PyTorch checkpoint, not a saved replay buffer"),
        (lambda path: rewrite(path, version=2), "version 2 .*Upgrade"),
        (lambda path: rewrite(path, added=4), "obs.0 does not fit the header"),
        (lambda path: rewrite(path, added=-1), "damaged"),
        (lambda path: rewrite(path, action_space=None), "damaged"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(spoil, message, path):
    filled(3).save(path)
    spoil(path)
    with pytest.raises(UsageError, match=message) as caught:
        ReplayBuffer.load(path)
    assert str(path) in str(caught.value)


def test_another_reader_says_what_the_file_is(path):
    filled(1).save(path)
    with pytest.raises(UsageError, match=r"is a saved replay buffer.*ReplayBuffer\.load"):
        demo.read(path)


def test_a_flipped_bit_is_refused_or_changes_nothing(path):
    original = filled(5)
    original.save(path)
    data, wanted, refused = path.read_bytes(), exactly(vars(original.sample(30))), 0
    for bit in np.random.default_rng(0).integers(8 * len(data), size=200):
        spoiled = bytearray(data)
        spoiled[bit // 8] ^= 1 << bit % 8
        path.write_bytes(spoiled)
        try:
            assert exactly(vars(ReplayBuffer.load(path).sample(30))) == wanted
        except UsageError:
            refused += 1
    assert refused > 100
