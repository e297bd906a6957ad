"""Reads `mlagents-learn`'s YAML file for the learners, and refuses what they cannot honour.

`load(path)` gives a `Config`. The sections below mirror the file, with the defaults of
ML-Agents' `mlagents/trainers/settings.py`.
"""

import dataclasses
import difflib
import reprlib
import sys
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import pydantic
import yaml
from pydantic import AfterValidator, BeforeValidator, Field

from unitybridge import Curriculum, Player, UsageError


@dataclasses.dataclass(frozen=True)
class Settings:
    """One behavior's settings, under the file's names. Steps are those of single agents."""

    trainer_type: str = "ppo"
    max_steps: int = 500_000
    time_horizon: int = 64
    checkpoint_interval: int = 500_000
    threaded: bool = False
    batch_size: int = 1024
    buffer_size: int = 10_240
    learning_rate: float = 3e-4
    beta: float = 5e-3
    epsilon: float = 0.2
    lambd: float = 0.95
    num_epoch: int = 3
    shared_critic: bool = False
    learning_rate_schedule: str = "linear"
    beta_schedule: str = "linear"
    epsilon_schedule: str = "linear"
    gamma: float = 0.99
    strength: float = 1.0
    normalize: bool = False
    hidden_units: int = 128
    num_layers: int = 2
    memory_size: int = 0  # none
    sequence_length: int = 64
    goal_conditioning_type: str = "none"  # in a file the default is hyper: see `Config.check`


@dataclasses.dataclass(frozen=True)
class Config:
    """A whole file. `Config()` stands for no file, and gives every behavior `Settings()`."""

    behaviors: dict[str, Settings] = dataclasses.field(default_factory=dict)
    default_settings: Settings | None = dataclasses.field(default_factory=Settings)
    build: Path | None = None
    players: int = 1
    seed: int | None = None
    device: str | None = None
    player: dict[str, Any] = dataclasses.field(default_factory=dict)  # for `Player(build, ...)`
    relaunch: int = 0
    environment_parameters: dict[str, Any] = dataclasses.field(default_factory=dict)

    def settings(self, behavior: str) -> Settings:
        name = without_team(behavior)
        if settings := self.behaviors.get(name, self.default_settings):
            return settings
        raise UsageError(
            f"The scene has the behavior {name!r}, but the file has only {list(self.behaviors)}. "
            f"Add {name!r} under behaviors, or add default_settings."
        )

    def check(self, env: Any) -> None:
        """Refuse what only the running scene can show to be unsupported."""
        for behavior, goals in getattr(env, "unwrapped", env).goal_signals.items():
            if self.settings(behavior).goal_conditioning_type == "hyper" and goals:
                raise UsageError(
                    f"{behavior!r} observes the goal signals {goals}, so goal_conditioning_type "
                    "matters, and its default, hyper, is not supported. Write "
                    "`goal_conditioning_type: none` under network_settings, and they are observed "
                    "like the rest."
                )


def without_team(behavior: str) -> str:
    """`Soccer` for `Soccer?team=1`, as the file names it."""
    return behavior.partition("?team=")[0]


def load(path: str | Path) -> Config:
    """Raises one `UsageError` that lists all that is wrong with the file, or is not supported."""
    try:
        with open(path, "rb") as stream:
            document = yaml.safe_load(stream)
    except OSError as error:
        raise UsageError(f"{path} cannot be opened: {error.strerror}. Check the path.") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{path} cannot be decoded: {error}\nSave it as UTF-8.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cure = "Correct it there. YAML has a space after each colon, and no tabs."
        raise UsageError(f"{path} is not valid YAML: {error}\n{cure}") from None
    try:
        return File.model_validate(document).config()
    except pydantic.ValidationError as error:
        problems = "\n".join(map(describe, error.errors()))
        raise UsageError(f"{path} cannot be used:\n{problems}") from None


def describe(error: dict[str, Any]) -> str:
    place = ".".join(map(str, error["loc"])) or "The file"
    if error["type"] == "value_error":
        cause = error["ctx"]["error"]
        return str(cause) if place == "environment_parameters" else f"{place} {cause}."
    if error["type"] != "extra_forbidden":
        is_section = error["type"] in ("model_type", "dict_type")
        cure = "Give it keys and values" if is_section else error["msg"]
        return f"{place} is {reprlib.repr(error['input'])}. {cure}."
    homes = {key: each.home for each in Section.__subclasses__() for key in each.model_fields}
    key = str(error["loc"][-1])
    if key in homes:
        return f"{place} is in the wrong place. Move it {homes[key]}."
    near = difflib.get_close_matches(key, homes, 1)
    return f"{place} is unknown. " + (f"Did you mean {near[0]}?" if near else "Remove it.")


def only(*supported: Any, cure: str) -> Any:
    """A key that changes what `mlagents-learn` does, and that the learners lack."""

    def check(value: Any) -> Any:
        if value not in supported:
            shown = f"is {value!r}, which " if isinstance(value, str) else ""
            raise ValueError(f"{shown}is not supported. {cure}")
        return value

    return Annotated[Any, AfterValidator(check)]


def number(value: Any) -> Any:
    """YAML reads `5e5` as text, and `yes` as something that Python would take for 1."""
    if isinstance(value, bool):
        raise ValueError(f"is {value}. Give a number")
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError(f"is {reprlib.repr(value)}. Give a number, as in 500000 or 3e-4") from None


def merged(defaults: Any, own: Any) -> Any:
    """`own` laid over `defaults`, at every depth."""
    if not (isinstance(defaults, dict) and isinstance(own, dict)):
        return own
    return defaults | {key: merged(defaults.get(key), value) for key, value in own.items()}


Whole = Annotated[int, BeforeValidator(number)]
Count = Annotated[Whole, Field(ge=1)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(number)]
Share = Annotated[Amount, Field(le=1)]
Layers = Annotated[Whole, Field(ge=0), AfterValidator(lambda n: max(n, 1))]  # the trainer's 0 is 1
Schedule = Literal["linear", "constant"]
RESUME = "Remove it, and pass --resume to go on with a run of this command"


class Section(pydantic.BaseModel, extra="forbid", coerce_numbers_to_str=True):
    """A key whose type is `Any` cannot change what is learned, so it is ignored."""

    home: ClassVar[str]

    @pydantic.model_validator(mode="before")
    @classmethod
    def heading_alone(cls, given: Any) -> Any:
        return {} if given is None else given


class Hyperparameters(Section):
    home = "under a behavior's hyperparameters"
    batch_size: Count = Settings.batch_size
    buffer_size: Count = Settings.buffer_size
    learning_rate: Amount = Settings.learning_rate
    beta: Amount = Settings.beta
    epsilon: Amount = Settings.epsilon
    lambd: Share = Settings.lambd
    num_epoch: Count = Settings.num_epoch
    shared_critic: bool = Settings.shared_critic
    learning_rate_schedule: Schedule = Settings.learning_rate_schedule
    beta_schedule: Schedule | None = None
    epsilon_schedule: Schedule | None = None

    def model_post_init(self, _: Any) -> None:
        self.beta_schedule = self.beta_schedule or self.learning_rate_schedule
        self.epsilon_schedule = self.epsilon_schedule or self.learning_rate_schedule


class Memory(Section):
    home = "under network_settings.memory"
    memory_size: Annotated[Count, Field(multiple_of=2)] = 128
    sequence_length: Count = Settings.sequence_length


class Extrinsic(Section):
    home = "under reward_signals.extrinsic"
    gamma: Share = Settings.gamma
    strength: Amount = Settings.strength
    network_settings: Any = None


class Network(Section):
    home = "under a behavior's network_settings"
    normalize: bool = Settings.normalize
    hidden_units: Count = Settings.hidden_units
    num_layers: Layers = Settings.num_layers
    memory: Memory | None = None
    vis_encode_type: only("simple", cure="Write simple") = "simple"
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: only(False, cure="Remove it: the exported model has both outputs") = False


class RewardSignals(Section):
    home = "under a behavior's reward_signals"
    extrinsic: Extrinsic = Extrinsic()
    curiosity: only(None, cure="Remove it to learn from the game's rewards alone") = None
    rnd: only(None, cure="Remove it to learn from the game's rewards alone") = None
    gail: only(None, cure="Remove it. examples/clone_demo.py learns from a demo") = None


class Behavior(Section):
    home = "under a behavior's name, in behaviors"
    trainer_type: only("ppo", "poca", cure="Write ppo, with its hyperparameters") = "ppo"
    hyperparameters: Hyperparameters = Hyperparameters()
    network_settings: Network = Network()
    reward_signals: RewardSignals = RewardSignals()
    max_steps: Count = Settings.max_steps
    time_horizon: Count = Settings.time_horizon
    checkpoint_interval: Count = Settings.checkpoint_interval
    keep_checkpoints: Whole = 5
    even_checkpoints: bool = False
    threaded: bool = Settings.threaded
    summary_freq: Any = None
    framework: Any = None
    init_path: only(None, cure=RESUME) = None
    self_play: only(None, cure="Remove it, or start from examples/self_play.py") = None
    behavioral_cloning: only(None, cure="Remove it. examples/clone_demo.py clones a demo") = None

    @pydantic.field_validator("hyperparameters", mode="before")
    @classmethod
    def of_a_supported_trainer(cls, given: Any, info: pydantic.ValidationInfo) -> Any:
        """Those of SAC are not misspelled, so they are not listed as unknown."""
        return given if "trainer_type" in info.data else None

    @pydantic.model_validator(mode="after")
    def fits_together(self) -> "Behavior":
        memory, batch_size = self.network_settings.memory, self.hyperparameters.batch_size
        problems = []
        if memory and self.trainer_type == "poca":
            problems.append("has memory under poca, which is not supported. Remove memory")
        if self.hyperparameters.shared_critic and self.trainer_type == "poca":
            problems.append("has shared_critic, which is only for ppo. Remove it")
        if memory and memory.sequence_length > batch_size:
            problems.append(f"needs a sequence_length of at most its batch_size, {batch_size}")
        if self.even_checkpoints and self.keep_checkpoints < 1:
            problems.append("has even_checkpoints, so give keep_checkpoints as 1 or more")
        if problems:
            raise ValueError(". It also ".join(problems))
        if self.even_checkpoints:
            self.checkpoint_interval = max(self.max_steps // self.keep_checkpoints, 1)
        return self

    def settings(self) -> Settings:
        network = self.network_settings
        sections = self.hyperparameters, network, network.memory, self.reward_signals.extrinsic
        flat = {key: value for each in (self, *sections) if each for key, value in each}
        return Settings(**{key: flat[key] for key in flat.keys() & vars(Settings()).keys()})


class Env(Section):
    home = "under env_settings"
    env_path: str | None = None
    env_args: list[str] | None = None
    num_envs: Count = 1
    num_areas: Count = 1
    timeout_wait: Count = 60
    seed: Annotated[Whole, Field(ge=-1)] = -1
    max_lifetime_restarts: Annotated[Whole, Field(ge=-1)] = 10
    base_port: Any = None
    restarts_rate_limit_n: Any = None
    restarts_rate_limit_period_s: Any = None

    def player(self) -> dict[str, Any]:
        args = self.env_args or []
        return {"args": args, "num_areas": self.num_areas, "timeout": self.timeout_wait}


class Engine(Section):
    home = "under engine_settings"
    width: Whole = 84
    height: Whole = 84
    quality_level: Whole = 5
    time_scale: Amount = 20.0
    target_frame_rate: Whole = -1
    capture_frame_rate: Whole = 60
    no_graphics: bool = False
    no_graphics_monitor: Any = None

    def player(self) -> dict[str, Any]:
        return self.model_dump(exclude={"no_graphics_monitor"})


class Checkpoints(Section):
    home = "under checkpoint_settings"
    initialize_from: only(None, cure=RESUME) = None
    resume: only(False, cure=RESUME) = False
    inference: only(False, cure="Remove it. `unitybridge evaluate` plays a model") = False
    run_id: Any = None
    results_dir: Any = None
    force: Any = None
    load_model: Any = None
    train_model: Any = None


class Torch(Section):
    home = "under torch_settings"
    device: str | None = None


class File(Section):
    home = "to the top level"
    default_settings: Behavior | None = None
    behaviors: dict[str, Behavior] = Field(default_factory=dict)
    env_settings: Env = Env()
    engine_settings: Engine = Engine()
    environment_parameters: Any = None
    checkpoint_settings: Checkpoints = Checkpoints()
    torch_settings: Torch = Torch()
    debug: Any = None

    @pydantic.field_validator("behaviors", mode="before")
    @classmethod
    def over_the_defaults(cls, given: Any, info: pydantic.ValidationInfo) -> Any:
        """As in the trainer, the defaults are filled in first, and so are all their schedules."""
        defaults = info.data.get("default_settings")
        if defaults and isinstance(given, dict):
            return {name: merged(defaults.model_dump(), own or {}) for name, own in given.items()}
        return {} if given is None else given

    @pydantic.field_validator("env_settings", "engine_settings")
    @classmethod
    def makes_a_player(cls, section: Env | Engine) -> Env | Engine:
        try:
            Player(**section.player())
        except UsageError as error:
            raise ValueError(f"cannot be used: {error}".removesuffix(".")) from None
        return section

    @pydantic.field_validator("environment_parameters")
    @classmethod
    def makes_a_curriculum(cls, block: Any) -> Any:
        try:
            Curriculum.check(block)
        except UsageError as error:
            raise ValueError(str(error)) from None
        return block

    @pydantic.model_validator(mode="after")
    def trains_something(self) -> "File":
        if not (self.behaviors or self.default_settings):
            raise ValueError("has no behaviors. Add that section, or default_settings")
        return self

    def config(self) -> Config:
        env = self.env_settings
        return Config(
            behaviors={name: each.settings() for name, each in self.behaviors.items()},
            default_settings=self.default_settings and self.default_settings.settings(),
            build=Path(env.env_path) if env.env_path else None,
            players=env.num_envs,
            seed=None if env.seed == -1 else env.seed,
            device=self.torch_settings.device,
            player=env.player() | self.engine_settings.player(),
            relaunch=sys.maxsize if env.max_lifetime_restarts == -1 else env.max_lifetime_restarts,
            environment_parameters=self.environment_parameters or {},
        )
