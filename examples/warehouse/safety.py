"""Rules that guard a policy for steeple.tasks:Warehouse, or drive in its place. They read only the observation."""

WAIT = 4
PROGRESS, GAP = slice(0, 4), slice(4, 8)
TRIP, BATTERY, DOCKED = 19, 20, 21

SAFE_GAP = 2.5
"""Metres. A robot that is 2 m away may enter the next cell just as ours does, and one that is 3 m away cannot."""
PERCENT_A_METRE, RESERVE = 2.0, 20.0
"""Driving takes 1.5% a metre. The rest is for waits and detours."""


def keep_clear(observation, action):
    """Hold the robot at the dock until it has the charge for its trip, and turn or stop it short of another robot."""
    if _needs_charge(observation):
        return WAIT
    if action == WAIT or observation[GAP][action] > SAFE_GAP:
        return action
    return fallback(observation)


def fallback(observation):
    """Follow the shortest route that has the most room. While none is clear, wait, or back away from a robot ahead."""
    if _needs_charge(observation):
        return WAIT
    progress, gap = observation[PROGRESS], observation[GAP]
    onward = [move for move in range(4) if progress[move] > 0.5]
    back = [move for move in range(4) if progress[move] < -0.5]
    # A robot in a dead end can leave only if ours makes way.
    face_to_face = any(gap[move] < 1.5 for move in onward)
    for moves in (onward, back if face_to_face else []):
        if clear := [move for move in moves if gap[move] > SAFE_GAP]:
            return max(clear, key=lambda move: gap[move])
    return WAIT


def _needs_charge(observation):
    enough = min(RESERVE + PERCENT_A_METRE * observation[TRIP], 95)
    return observation[DOCKED] > 0.5 and observation[BATTERY] < enough
