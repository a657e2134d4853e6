"""What TensorFlow does. tests/frameworks holds these tables against the real thing."""

from leaklint.models import Framework, Patterns, within, words

FUNCTION = "tensorflow.function"
#: Options under which arguments become tensors, and those under which shapes are generalised.
SIGNATURE_OPTIONS = words("input_signature experimental_follow_type_hints")
RELAXING_OPTIONS = words("reduce_retracing experimental_relax_shapes")

TAPE = "tensorflow.GradientTape"
#: Methods of optimizers and variables that take a step of training.
STEPPERS = words("apply apply_gradients assign assign_add assign_sub minimize")

_OPERATIONS = within(
    "tensorflow",
    """abs add add_n argmax argmin cast clip_by_norm clip_by_value concat constant convert_to_tensor
    divide einsum equal exp expand_dims eye fill gather greater identity less linspace matmul maximum
    minimum multiply norm one_hot ones ones_like pad pow range reduce_* repeat reshape round sigmoid
    sin cos slice split sqrt square squeeze stack stop_gradient subtract tanh tensordot tile
    transpose where zeros zeros_like math.[a-z]* linalg.[a-z]* nn.[a-z]* image.[a-z]*
    random.normal random.uniform random.truncated_normal""",
)
TABLE = Framework(
    packages=words("tensorflow"),
    aliases={"tensorflow.compat.v1": "tensorflow", "tensorflow.compat.v2": "tensorflow"},
    operations=Patterns(_OPERATIONS),
    holders=Patterns(within("tensorflow", "Tensor Variable")),
    captures=frozenset({FUNCTION}),
)

# TensorFlow 1

SESSIONS = within(
    "tensorflow",
    "Session InteractiveSession train.MonitoredSession train.MonitoredTrainingSession",
)
#: Calls that add operations to the graph.
GRAPH_BUILDERS = Patterns(
    _OPERATIONS,
    within(
        "tensorflow",
        """Variable assign assign_add assign_sub gradients group placeholder random_normal
        random_uniform truncated_normal *variables_initializer initialize_all_variables train.Saver
        layers.[a-z]* losses.*_cross_entropy losses.mean_squared_error metrics.[a-z]*
        summary.scalar summary.histogram summary.image summary.merge summary.merge_all""",
    ),
)
#: The same as methods of variables, optimizers and datasets.
BUILDING_METHODS = words(
    "apply_gradients assign assign_add assign_sub compute_gradients get_next minimize"
)
#: Calls after which operations go into another graph, or cannot be added.
GRAPH_ENDERS = within("tensorflow", "Graph reset_default_graph") | {"keras.backend.clear_session"}
