"""Self-play: one team learns, and the other is played by its past selves. Draws an Elo curve.

    python examples/self_play.py                          # two teams of two race to a flag
    python examples/self_play.py --build PATH --behavior SoccerTwos

Both teams need the same behavior, with the team ids 0 and 1, and a group for each team in each
arena. A game is won if its last reward is above 0, as in mlagents-learn. The learner is mappo.py's.
The scores at the end are against a random opponent.
"""

import copy

import torch
from action_head import sample
from mappo import Learner, group_flags
from matplotlib.figure import Figure
from ppo_run import PPORun, parse

from unitybridge import UnityGroupEnv

FIRST_ELO, ELO_STEP = 1200, 8
MATCH = 32  # rated games against one opponent
MOST_OPPONENTS = 20


class League:
    """Frozen copies of the learner, each with the rating that the learner had then."""

    def __init__(self):
        self.weights, self.ratings, self.curve = [], [], [(0, FIRST_ELO)]
        self.elo = FIRST_ELO

    def play(self, steps):
        """What `others` calls, with the other team's rows."""
        with torch.no_grad():
            return sample(self.opponent(steps.obs, steps.action_mask))

    def next_match(self, actor):
        """Add the learner as it is now, and draw an opponent for all arenas."""
        self.opponent = copy.deepcopy(actor)
        self.weights = [*self.weights, copy.deepcopy(actor.state_dict())][-MOST_OPPONENTS:]
        self.ratings = [*self.ratings, self.elo][-MOST_OPPONENTS:]
        drawn = int(torch.randint(len(self.weights), ()))
        self.opponent.load_state_dict(self.weights[drawn])
        self.their_elo, self.begun, self.rated = self.ratings[drawn], set(), 0

    def rate(self, rollout, step):
        """Only games that were played against this opponent from their start count."""
        self.begun.update(rollout.episode[rollout.step == 0].tolist())
        ends = rollout[rollout.terminated | rollout.truncated]
        for episode, reward in zip(ends.episode.tolist(), ends.reward.sign().tolist(), strict=True):
            if episode in self.begun:
                expected = 1 / (1 + 10 ** ((self.their_elo - self.elo) / 400))
                self.elo += ELO_STEP * ((1 + reward) / 2 - expected)
                self.rated += 1
        self.curve.append((step, self.elo))

    def state_dict(self):
        return {name: getattr(self, name) for name in ("weights", "ratings", "curve", "elo")}

    def load_state_dict(self, state):
        vars(self).update(state)


parser = group_flags(__doc__)
parser.add_argument("--behavior", default="Runner", help="its name in Behavior Parameters")
args, config = parse(parser, fake_steps=10_000)
run, league = PPORun(args, config), League()
ours, theirs = (f"{args.behavior}?team={team}" for team in (0, 1))
options = {"behavior": ours, "max_members": args.max_members, **run.env_options}
with UnityGroupEnv(run.players("duel"), others={theirs: league.play}, **options) as env:
    learner = Learner(env, run)
    league.opponent = at_random = copy.deepcopy(learner.actor)
    with learner.training(league=league):
        league.next_match(learner.actor)
        while run.progress < 1:
            league.rate(learner.train(), run.steps)
            if league.rated >= MATCH:
                league.next_match(learner.actor)
            if run.checkpoints.writer:
                run.checkpoints.writer.add_scalar("self_play/elo", league.elo, run.steps)
            run.record(env)

        run.close()
        print(f"Elo: {FIRST_ELO} at random, {league.elo:.0f} trained")
        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.add_subplot(xlabel="transitions", ylabel="Elo", title=args.out.name)
        axes.plot(*zip(*league.curve, strict=True))
        figure.savefig(args.out / "elo.png", dpi=120)
        print(f"saved {args.out / 'elo.png'}")
        league.opponent = at_random  # for the scores that follow this block
