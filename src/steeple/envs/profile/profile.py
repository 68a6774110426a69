"""`EnvProfile`: what a short look at an environment has shown, as plain data."""

from dataclasses import dataclass

from steeple.spaces.env_spaces import EnvSpaces

ActionRange = tuple[tuple[float, ...], tuple[float, ...]]
"""The lowest and the highest action worth taking, each with one number for every element of a flattened `Box`."""


@dataclass(frozen=True)
class EnvProfile:
    """What kind of task an environment is. A flag is false wherever there was too little play to support it."""

    spaces: EnvSpaces
    has_masks: bool
    """Whether the environment says which actions are legal."""
    num_features: int
    """The length of the encoded observation, without its images."""
    image_shapes: tuple[tuple[int, int, int], ...]
    """The height, width and channels of each image in the observation."""

    step_seconds: float
    """The wall-clock time of one step, with the resets spread over the steps. It is 0 if no step succeeded."""
    waiting_share: float
    """The share of `step_seconds` in which the simulator sleeps or waits for an answer, and so needs no processor."""
    build_seconds: float
    """The wall-clock time that building one copy took."""

    time_limit: int | None
    """The steps after which an episode is truncated, as declared or as seen."""
    episode_length: float
    """The mean length of an episode under random play, or a lower bound if none ended."""
    episodes_end: bool
    """Whether an episode was seen to end, or a time limit says that it will."""

    random_returns: tuple[float, ...]
    """The return of each episode of random play that ended. Its actions kept within `action_range`, if there is one."""
    is_reward_sparse: bool
    """Whether random play gets no feedback on its progress, or very rarely any."""
    reward_ever_varied: bool
    """Whether any two rewards, or the returns of any two episodes, differed."""
    reward_offset: float
    """A constant that makes up nearly all of every reward, and says nothing about the actions. It is 0 without one."""
    needs_memory: bool
    """Whether the past tells something important that the present observation does not."""
    action_range: ActionRange | None
    """The useful part of a `Box` whose bounds are infinite or only mean "no limit". None if the bounds are meant."""

    num_steps: int
    """How many steps of random play the profile rests on."""
    has_goals: bool = False
    """Whether `compute_reward` gives the rewards of its goals, so that steps can be replayed in hindsight."""
    call_seconds: float = 0.0
    """For a batched simulator, the time of a step however few copies it has. Then `step_seconds` and `build_seconds`
    are what each copy adds. It is 0 for an ordinary environment."""
    wave_size: int = 0
    """How many episodes a batched simulator always scores together, or 0 if that number is free."""
