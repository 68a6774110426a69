"""The graph acts as the policy does, and the check notices when it does not."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete
from gymnasium.vector.utils import batch_space
from onnx import numpy_helper
from scipy.stats import ks_2samp

from steeple import InputError
from steeple.exporters.onnx.check import check_network
from steeple.exporters.onnx.model import build_onnx_model, model_state_size
from steeple.exporters.onnx.runtime import ExportMismatch, open_session
from steeple.exporters.onnx.samples import ObservationSamples, draw_samples, extreme_samples
from steeple.policy import distributions
from steeple.policy.inputs import Normalizer
from steeple.policy.layers import ACTIVATIONS
from steeple.spaces.extremes import extreme_masks

from random_policies import NESTED_ACTIONS, TORQUE, VECTOR, random_policy

UNBOUNDED = Box(-np.inf, np.inf, (4,))
FIVE = Discrete(5, start=-2)
BATCH = 5
CHECKED_SAMPLES = 70
PICKS = spaces.MultiDiscrete([[3, 2], [4, 2]], np.int32, start=[[1, 0], [-3, 7]])
NESTED = spaces.Dict(
    place=Box(-np.inf, np.inf, (2, 2), np.float64),
    seen=spaces.Tuple((Discrete(3, start=5), spaces.MultiBinary(3), spaces.Dict(picks=PICKS))),
    count=Box(0, 9, (), np.int16),
    half=Box(-np.inf, np.inf, (1,), np.float16),
    tile=Box(0, 255, (2, 3), np.uint8),
)
MIXED = spaces.Dict(a=Box(0, 255, (9, 7, 3), np.uint8), b=Box(0, 4, (2, 8, 9)), c=Discrete(3), d=VECTOR)


def session_of(policy):
    model = build_onnx_model(policy, "abc")
    onnx.checker.check_model(model, full_check=True)
    return open_session(model.SerializeToString())


def first_samples(samples):
    kind, *arrays = samples
    return ObservationSamples(kind, *(None if array is None else array[:CHECKED_SAMPLES] for array in arrays))


def run_check(policy, model=None):
    """Check a model, by default the policy's own, on fewer observations than an export does."""
    content = (model or build_onnx_model(policy, "")).SerializeToString()
    return check_network(content, policy, [first_samples(draw_samples(policy)), first_samples(extreme_samples(policy))])


class Fourier:
    def init(self, rng, inputs):
        return {"w": rng.normal(size=(inputs, 6))}

    def apply(self, xp, weights, x):
        phases = xp.clip(x, -5, 5) @ weights["w"]
        return xp.concatenate([x, xp.sin(phases), xp.cos(phases)], axis=1)


class Attentive(Fourier):
    """Uses most of what can be traced."""

    def apply(self, xp, weights, x):
        h = xp.tanh(x.dot(weights["w"] / xp.linalg.norm(weights["w"]))).reshape(len(x), 3, -1)
        scores = xp.exp(h @ h.transpose(0, 2, 1))
        mixed = (scores / scores.sum(axis=-1, keepdims=True)) @ h
        h = (mixed - mixed.mean(axis=(1, 2), keepdims=True)) / (xp.std(h, axis=1)[:, None] + 1)
        picked = xp.stack([h[:, 0, -1], xp.max(h[..., 0], axis=1) ** 2], axis=-1)
        ramp = np.arange(2) * xp.where((picked > 0) & (picked != 1), picked, -abs(picked)) * (x[:, :1] <= 0)
        return xp.concatenate([picked, ramp, xp.maximum(1 - x[:, [3, 0]], 0), x[:, ::-2]], axis=-1)


CASES = {
    **{name: {"activation": name, "observation_space": UNBOUNDED} for name in ACTIVATIONS},
    "no hidden layer": {"policy_widths": ()},
    "unscaled": {"scale": False},
    "unbounded": {
        "observation_space": UNBOUNDED,
        "activation": "relu",
        "action_space": Box(np.float32([-np.inf, 0]), np.inf, (2,)),
    },
    "float64": {"action_space": Box(0.1, 0.7, (2, 2), np.float64)},
    "float16": {"action_space": Box(-3, 5, (), np.float16)},
    "int64": {"action_space": Box(-50, 900, (2,), np.int64)},
    "uint8": {"action_space": Box(3, 255, (2,), np.uint8)},
    "bool": {"action_space": Box(0, 1, (3,), bool)},
    "discrete": {"action_space": FIVE, "normalize": True, "observation_space": UNBOUNDED},
    "multi-discrete, masked": {"action_space": PICKS, "masked": True},
    "binary": {"action_space": spaces.MultiBinary((2, 3))},
    "dqn": {
        "action_space": FIVE,
        "distribution": distributions.EpsilonGreedy((5,), 0.5),
        "critic": "outputs",
        "masked": True,
    },
    "dueling": {
        "action_space": FIVE,
        "distribution": distributions.EpsilonGreedy((5,)),
        "critic": "dueling",
        "activation": "relu",
    },
    "sac": {"distribution": distributions.SquashedGaussian(3), "critic": "action", "critics": 2, "activation": "relu"},
    "td3": {
        "distribution": distributions.Deterministic(3, 0.1),
        "critic": "action",
        "observation_space": UNBOUNDED,
        "activation": "relu",
    },
    "gsde": {"distribution": distributions.StateDependent(3, 8)},
    "gsde, squashed": {
        "distribution": distributions.StateDependent(3, 8, True),
        "activation": "relu",
        "critic": "none",
    },
    "category": {"observation_space": Discrete(9, start=-4)},
    "nested": {"observation_space": NESTED},
    "nested, stateful": {
        "observation_space": NESTED,
        "normalize": True,
        "frames": 3,
        "memory": 5,
        "action_space": FIVE,
        "masked": True,
    },
    "stacked": {"frames": 4, "normalize": True},
    "memory": {"memory": 6, "observation_space": UNBOUNDED},
    "grey": {"observation_space": Box(0, 255, (40, 37), np.uint8), "frames": 3, "differences": 4.0, "pooling": True},
    "channels first": {"observation_space": Box(0, 255, (3, 17, 20), np.uint8), "pooling": True, "normalize": True},
    "stack of colour": {"observation_space": Box(0, 1, (2, 9, 9, 3)), "frames": 2, "differences": 2.0},
    "signed image": {"observation_space": Box(-1, 1, (8, 8, 2), np.float64)},
    "pixels without a cnn": {"observation_space": Box(0, 255, (8, 8), np.uint8), "cnn": False},
    "thumbnail": {"observation_space": Box(0, 255, (2, 11, 9, 3), np.uint8), "cnn": False, "thumbnail": 4, "frames": 2},
    "thumbnail among others": {"observation_space": MIXED, "cnn": False, "thumbnail": 3, "normalize": True},
    "all at once": {
        "observation_space": MIXED,
        "frames": 2,
        "memory": 4,
        "normalize": True,
        "action_space": PICKS,
        "masked": True,
    },
    "padded": {"observation_space": Box(0, 255, (17, 20, 1), np.uint8), "padding": True, "pooling": True},
    "padded, nature cnn": {"observation_space": Box(0, 255, (41, 37, 1), np.uint8), "padding": True},
    "fourier": {"features": Fourier, "observation_space": MIXED, "frames": 2, "memory": 3},
    "attention": {"features": Attentive},
}


def feed_for(policy, observation):
    """The model's inputs for a nested batch of observations."""
    feed = {}
    for leaf in policy.observations.leaves:
        part = observation
        for key in leaf.path:
            part = part[key]
        feed[leaf.name] = part
    return feed


LARGE_IMAGE_CASES = ("grey", "padded, nature cnn", "stack of colour", "channels first", "padded")


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=pytest.mark.slow) if case in LARGE_IMAGE_CASES else case for case in CASES]
)
def test_the_model_acts_as_the_policy_does(case):
    policy = random_policy(**CASES[case])
    session = session_of(policy)
    action_space = CASES[case].get("action_space", TORQUE)
    observation_space = batch_space(CASES[case].get("observation_space", VECTOR), BATCH)
    observation_space.seed(0)
    rng = np.random.default_rng(1)

    policy_state = None
    model_state = np.zeros((BATCH, model_state_size(policy)), np.float32)
    distinct_actions = set()
    for _ in range(12):
        observation = observation_space.sample()
        starts = rng.random(BATCH) < 0.2
        feed = feed_for(policy, observation)
        if policy.mask_size:
            feed["action_mask"] = extreme_masks(policy.actions.leaf, BATCH, rng)

        expected, policy_state = policy.predict(observation, policy_state, starts, action_masks=feed.get("action_mask"))
        if policy.stateful:
            feed |= {"state": model_state, "episode_start": starts}
            action, model_state = session.run(["action", "next_state"], feed)
        else:
            (action,) = session.run(None, feed)

        np.testing.assert_allclose(action, expected, rtol=1e-3 if case == "float16" else 1e-5, atol=2e-5, strict=True)
        assert all(action_space.contains(action[row, ...]) for row in range(BATCH))
        distinct_actions |= {row.tobytes() for row in action}
    assert len(distinct_actions) > 2

    check = run_check(policy)
    assert check.observations == {"drawn": CHECKED_SAMPLES, "extreme": CHECKED_SAMPLES}
    assert (check.batch_sizes, check.ties) == ((1, 7), 0)


def test_the_cases_cover_every_distribution():
    covered = {type(random_policy(**case).network.distribution).__name__ for case in CASES.values()}
    assert covered == set(distributions.FAMILIES) - {"Mixed"}  # Nested actions have tests of their own, below.


def test_a_relu_is_one_node_and_nothing_unused_is_kept():
    model = build_onnx_model(random_policy(activation="relu", action_space=Discrete(3)), "")
    operators = [node.op_type for node in model.graph.node]
    assert operators.count("Relu") == 2
    assert "Greater" not in operators


def test_an_action_worked_out_by_hand():
    policy = random_policy(Box(-99, 99, (1,)), Box(10, 30, (1,)), policy_widths=())
    normalizer = Normalizer(policy.network.inputs, np.float32([4]), np.float32([0.5]))
    weights = {**policy.weights, "policy.0.weight": np.float32([[0.125]]), "policy.0.bias": np.float32([0.5])}
    session = session_of(replace(policy, weights=weights, normalizer=normalizer))
    # 20 + 10 * (0.5 + z / 8), where z = (x - 4) / 2 is cut off at 10
    assert session.run(None, {"observation": np.float32([[4], [8], [-99], [99]])})[0].tolist() == [
        [25],
        [27.5],
        [12.5],
        [30],
    ]


def test_the_interface_and_the_metadata():
    policy = random_policy(**CASES["all at once"])
    model = build_onnx_model(policy, "abc")
    session = session_of(policy)
    size = 1 + (3 + 4) + 2 * 8 * 9 + 9 * 7 * 3 + 4  # The flag, one earlier frame of each part, and the memory.
    assert {tensor.name: (tensor.type, tensor.shape) for tensor in (*session.get_inputs(), *session.get_outputs())} == {
        "observation.a": ("tensor(uint8)", ["batch", 9, 7, 3]),
        "observation.b": ("tensor(float)", ["batch", 2, 8, 9]),
        "observation.c": ("tensor(int64)", ["batch"]),
        "observation.d": ("tensor(float)", ["batch", 4]),
        "action_mask": ("tensor(bool)", ["batch", 11]),
        "state": ("tensor(float)", ["batch", size]),
        "episode_start": ("tensor(bool)", ["batch"]),
        "action": ("tensor(int32)", ["batch", 2, 2]),
        "next_state": ("tensor(float)", ["batch", size]),
    }
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["policy_sha256"], metadata["state_size"], metadata["about"]) == ("abc", str(size), '{"seed": 3}')
    assert json.loads(metadata["action_space"])["high"] == [3, 1, 0, 8]
    assert json.loads(metadata["observation_space"])["observation.c"]["kind"] == "Discrete"
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (7, [13])
    assert [node.op_type for node in model.graph.node].count("Conv") == 4


def test_parts_of_one_name_are_refused():
    with pytest.raises(InputError, match=r"observation\.a\.b") as caught:
        build_onnx_model(random_policy(spaces.Dict({"a.b": VECTOR, "a": spaces.Dict(b=VECTOR)})), "")
    assert caught.value.kind == "duplicate_onnx_input"


@pytest.mark.parametrize(
    ("apply", "named"),
    [
        (lambda xp, x: xp.sort(x, axis=1), r"uses xp\.sort"),
        (lambda xp, x: x if x.sum() > 0 else -x, "an `if`"),
        (lambda xp, x: np.asarray(x), "NumPy itself"),
        (lambda xp, x: x + xp.ones((len(x), 1)), "number of rows"),
        (lambda xp, x: x.cumsum(1), "cumsum"),
    ],
)
def test_a_feature_network_that_cannot_be_traced_is_told_why(apply, named):
    features = type("Mine", (Fourier,), {"apply": lambda self, xp, weights, x: apply(xp, x)})
    with pytest.raises(InputError, match=f"mine.py:Mine .*{named}") as caught:
        build_onnx_model(random_policy(features=features), "")
    assert caught.value.kind == "untraceable_feature_network"
    assert "load_policy" in caught.value.advice


def with_weight_changed(policy, name, change):
    return replace(policy, weights={**policy.weights, name: policy.weights[name] + np.float32(change)})


@pytest.mark.parametrize(
    ("case", "name", "change"),
    [
        ("tanh", "policy.2.bias", [0, 0, 1e-3]),
        ("sac", "policy.0.bias", 1e-3),
        ("int64", "policy.2.bias", 1e-3),
        ("discrete", "policy.2.bias", [0, 0.2, 0, 0, -0.2]),
        ("binary", "policy.2.bias", 0.05),
        ("memory", "gru.memory.weight", 1e-2),
        ("grey", "cnn0.0.bias", 1e-2),
    ],
)
def test_the_check_fails_on_other_weights(case, name, change):
    policy = random_policy(**CASES[case])
    with pytest.raises(ExportMismatch, match=r"(?s)drawn obs.*observation: \[.*policy's action: .*model's action: "):
        run_check(policy, build_onnx_model(with_weight_changed(policy, name, change), ""))


def test_the_check_fails_on_a_fault_that_only_extremes_show():
    policy = random_policy(UNBOUNDED)
    policy = replace(policy, normalizer=Normalizer(policy.network.inputs, *np.float32([[0] * 4, [1] * 4])))
    model = build_onnx_model(policy, "")
    (clip,) = (value for value in model.graph.initializer if not value.dims and numpy_helper.to_array(value) == 10)
    clip.CopyFrom(numpy_helper.from_array(np.array(1e9, np.float32), clip.name))
    with pytest.raises(ExportMismatch, match=r"(?s)extreme observations.*1\.e\+06"):
        run_check(policy, model)


@pytest.mark.parametrize(("case", "kind", "other"), [("stacked", "Or", "And"), ("dqn", "ArgMax", "ArgMin")])
def test_the_check_fails_on_another_operator(case, kind, other):
    policy = random_policy(**CASES[case])
    model = build_onnx_model(policy, "")
    next(node for node in model.graph.node if node.op_type == kind).op_type = other
    with pytest.raises(ExportMismatch, match="drawn observations"):
        run_check(policy, model)


def test_the_check_fails_on_a_model_that_mixes_its_rows():
    features = type("Mine", (Fourier,), {"apply": lambda self, xp, weights, x: x / len(x)})
    with pytest.raises(ExportMismatch, match="in batches of 1"):
        run_check(random_policy(features=features))


def test_a_tie_is_no_mismatch_but_a_small_lead_is():
    policy = random_policy(action_space=Discrete(2), policy_widths=())
    level = replace(policy, weights={name: np.zeros_like(array) for name, array in policy.weights.items()})
    model = build_onnx_model(with_weight_changed(level, "policy.0.bias", [0, 1e-7]), "")
    check = run_check(level, model)
    assert (check.ties, check.largest_difference) == (4 * 70, None)
    with pytest.raises(ExportMismatch, match="policy's action: 0\n  the model's action: 1"):
        run_check(with_weight_changed(level, "policy.0.bias", [1e-3, 0]), model)


def test_the_largest_difference_is_in_the_units_of_the_action():
    policy = random_policy(action_space=Box(-100, 100, (1,)))
    check = run_check(policy, build_onnx_model(with_weight_changed(policy, "policy.2.bias", 1e-5), ""))
    assert check.largest_difference == pytest.approx({"drawn": 1e-3, "extreme": 1e-3}, rel=0.1)


@pytest.mark.parametrize(
    ("action_space", "distribution", "masked"),
    [
        (FIVE, None, True),
        (PICKS, None, False),
        (FIVE, distributions.EpsilonGreedy((5,), 0.4), True),
        (spaces.MultiBinary(3), None, False),
        (TORQUE, None, False),
        (TORQUE, distributions.SquashedGaussian(3), False),
        (TORQUE, distributions.Deterministic(3, 0.3), False),
        (TORQUE, distributions.StateDependent(3, 8), False),
        (TORQUE, distributions.StateDependent(3, 8, True), False),
    ],
)
def test_a_policy_that_was_scored_with_sampled_actions_has_their_distribution(action_space, distribution, masked):
    policy = replace(
        random_policy(action_space=action_space, distribution=distribution, masked=masked), about={"actions": "sampled"}
    )
    observations = np.tile(np.float32([1, -2, 0.5, 2]), (4000, 1))
    masks = np.tile([True, False, True, True, True], (4000, 1)) if masked else None
    feed = {"observation": observations} | ({"action_mask": masks} if masked else {})
    (drawn,) = session_of(policy).run(None, feed)

    def rounded(actions):
        return np.float64(actions).reshape(4000, -1).round(4)

    def p_value(deterministic):
        expected, _ = policy.predict(observations, deterministic=deterministic, action_masks=masks)
        return ks_2samp(rounded(drawn), rounded(expected), method="asymp").pvalue.min()

    assert p_value(deterministic=None) > 1e-7
    assert p_value(deterministic=True) < 1e-7


@pytest.mark.parametrize("options", [{}, {"masked": True, "memory": 4}])
def test_each_part_of_a_nested_action_is_an_output(options):
    policy = random_policy(VECTOR, NESTED_ACTIONS, **options)
    outputs = {output.name: (output.type, output.shape[1:]) for output in session_of(policy).get_outputs()}
    outputs.pop("next_state", None)
    assert outputs == {
        "action.arm.0": ("tensor(float)", [2, 2]),
        "action.arm.1": ("tensor(int64)", []),
        "action.count": ("tensor(int16)", []),
        "action.grip.lamps": ("tensor(int8)", [3]),
        "action.grip.picks": ("tensor(int64)", [2]),
    }
    run_check(policy)


@pytest.mark.parametrize("output", [0, 8, 11])  # A choice, a switch and a number.
def test_the_check_notices_a_fault_in_any_part_of_a_nested_action(output):
    policy = random_policy(VECTOR, NESTED_ACTIONS)
    bias = policy.weights["policy.2.bias"].copy()
    bias[output] += 1
    other = replace(policy, weights={**policy.weights, "policy.2.bias": bias})
    with pytest.raises(ExportMismatch):
        run_check(policy, build_onnx_model(other, ""))
