"""A crew's rounds give exactly what the transition table gives, record by record."""

import copy
import random

import numpy as np

from support.codec import assert_same
from unitybridge import PlayerError
from unitybridge._episodes.episode import Ledger
from unitybridge._episodes.roster import Roster
from unitybridge._episodes.tracker import Tracker
from unitybridge._protocol import channel
from unitybridge._protocol.rows import Rows
from unitybridge._values.actions import Actions
from unitybridge._values.options import Options
from unitybridge._values.specs import ActionSpec, BehaviorSpec

SPEC = BehaviorSpec("Probe", (), ActionSpec(1, ()))


class Quick(Tracker):
    rounds = 0

    def _read_round(self, *args):
        self.rounds += 1
        return super()._read_round(*args)


class Plain(Tracker):
    def read(self, rows, **options):
        self._crew = None
        return super().read(rows, **options)


def records_of(rng, crew):
    """Mostly a round, and otherwise one that is spoilt in one of the ways that scenes have."""
    ends = [(agent, True) for agent in rng.sample(crew, len(crew)) if rng.random() < 0.3]
    records = ends + [(agent, False) for agent in crew]
    at = rng.randrange(len(records))
    match rng.randrange(24):
        case 0:
            rng.shuffle(records)
        case 1 if len(records) > 1:
            del records[at]
        case 2:
            records.insert(at, (rng.choice([*crew, 99]), True))
        case 3:
            records.insert(0, records[0])
        case 4:
            records[at] = records[at][0], not records[at][1]
        case 5:
            crew[rng.randrange(len(crew))] = max(crew) + 100
        case 6:
            rng.shuffle(crew)
    return records


def rows_of(rng, records):
    def column(values, dtype):
        return np.array(rng.choices(values, k=len(records)), dtype)

    agents, done = zip(*records, strict=True)
    return Rows(
        agent=np.array(agents, np.int32),
        done=np.array(done),
        interrupted=column([False, True], bool),
        reward=column([0, 1.5, -2], np.float32),
        group_reward=column([0, 0, 3], np.float32),
        group=column([0, 7], np.int32),
        obs=column(range(1000), np.float32)[:, None],
        allowed=None,
    )


def package_news(rng, records):
    """What the C# package might say beside these records, true to them or not."""
    news = []
    for agent, done in records:
        if rng.random() < 0.1:
            level = rng.choice([channel.Level.HOOKS] * 9 + [channel.Level.EPISODE_AGENT])
            news.append(
                rng.choice([channel.Joined(agent, "Arm", level)] * 5 + [channel.Left(agent)])
            )
        if done:
            news.append(channel.Ended(agent, 1, rng.choice(list(channel.EndReason)), "goal", True))
            news.append(
                channel.Began(agent, "Arm", 2, rng.randrange(99), channel.BeginCause.AFTER_END)
            )
    return [channel.encode(each) for each in news]


def play(kind, seed):
    """All that a tracker tells its callers, over a random run."""
    rng = random.Random(seed)
    ledger, roster = Ledger(), Roster()
    tracker = kind(SPEC, 2, ledger, roster, Options())
    crew, packaged = rng.sample(range(9), rng.randint(1, 6)), rng.random() < 0.5
    told, after_reset = [], False
    for _ in range(30):
        records = records_of(rng, crew)
        roster.read(package_news(rng, records) if packaged else [])
        try:
            told.append(tracker.read(rows_of(rng, records), after_reset=after_reset))
        except PlayerError as error:
            return tracker, [*told, str(error)]
        turn, after_reset = rng.randrange(16), False
        if turn == 0:
            told.append(tracker.reissue())
        elif turn == 1:
            told.append(tracker.abandon({rng.choice(crew)}))
        elif turn == 2:
            told.append(tracker.abandon())
            tracker.on_reset()
            after_reset = True
            continue
        told += [tracker.asking, tracker.unanswered, tracker.decisions, tracker.hooked]
        told += [sorted(tracker.states), sorted(ledger.episodes), copy.copy(ledger.stats)]
        told += [dict(tracker.idle), list(tracker.parked)]
        waiting = [each for _, each in sorted(ledger.episodes.items()) if tracker.waits(each)]
        actions = Actions.zeros(SPEC.actions, len(waiting))
        actions.continuous[:, 0] = range(1, len(waiting) + 1)
        if waiting:
            tracker.act(None if tracker.asking and turn > 5 else waiting, actions)
        told.append(tracker.answers())
        if turn == 3:
            told.append(tracker.abandon({rng.choice(crew)}))
    return tracker, [*told, tracker.abandon()]


def test_rounds_equal_the_table():
    rounds = 0
    for seed in range(400):
        tracker, told = play(Quick, seed)
        assert_same(told, play(Plain, seed)[1], seed)
        rounds += tracker.rounds
    assert rounds > 3000
