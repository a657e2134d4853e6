"""What keeps an object alive without seeming to, in torch and the libraries around it.

tests/models/test_keepers.py holds the tables about tensors against the real thing.
"""

from leaklint.models import within, words

# Autograd

#: Operations that save their first operand for the backward pass, rather than their result.
SAVE_THEIR_INPUT = words(
    """abs acos asin atan clamp clip cos cosh elu erf gelu leaky_relu log log10 log1p log2 logsigmoid
    logsumexp mish norm normalize pow prod silu sin sinh softplus square std var vector_norm"""
)
#: Those that do so only when they are given no dimension.
SAVE_WHEN_WHOLE = words("max min")
#: Operations that save both operands.
SAVE_BOTH = words("atan2 maximum minimum")
#: Products save each factor for the other's gradient. A quotient also saves its divisor.
PRODUCTS = words("* @ bmm dot linear matmul mm mul mv")
QUOTIENTS = words("/ div")
#: In-place operations that save their argument. Of their own tensor they save a copy.
IN_PLACE_SAVERS = words("* / ** div_ mul_ pow_")
#: Calls that return a function which holds a graph.
GRAPH_CLOSURES = within("torch.func", "linearize vjp") | {"functorch.vjp"}

# Weak keys

WEAK_KEY_MAPS = {"weakref.WeakKeyDictionary"} | within(
    "torch.utils.weak", "WeakIdKeyDictionary WeakTensorKeyDictionary"
)
#: Operations that give their operand itself, where it is already as they would make it.
MAY_RETURN_OPERAND = words(
    "as_tensor bfloat16 contiguous cpu cuda double float half long to type type_as"
)
#: What code reads of a tensor to learn whether such an operation will copy it.
PLACEMENT = words("device dtype is_contiguous is_cpu is_cuda")

# Running out of memory

#: How code names the error, tests for it, or matches its text, in lower case.
OUT_OF_MEMORY = r"out.?of.?memory|(?<![a-z])oom(?![a-z])|oomerror|should_reduce_batch_size"
#: Methods that run a model, whatever their receiver is.
MODEL_RUNNERS = words("backward forward generate")
#: Calls and attributes through which a handler lets go of the failed frames.
DROP_FRAMES = words("__traceback__ clear_frames with_traceback")
#: Calls that need the exception to be still in hand.
READ_THE_EXCEPTION = words("exc_info exception format_exc print_exc")

# Callbacks

#: Calls that keep a callback for as long as their first argument lives.
FINALIZERS = words("weakref.finalize multiprocessing.util.Finalize")
#: Calls that keep one until the process ends.
EXIT_HOOKS = words("atexit.register os.register_at_fork")
#: Methods that keep one for as long as their receiver lives.
SUBSCRIBERS = words("add_callback add_event_handler add_listener register_callback subscribe")
UNSUBSCRIBERS = words(
    """pop_callback remove_callback remove_event_handler remove_listener unregister
    unregister_callback unsubscribe"""
)

# Optimizers and sweeps

PARAMETER_GROUPS, GROUP_PARAMETERS, OPTIMIZER_STATE = "param_groups", "params", "state"
ADD_GROUP = "add_param_group"
#: Calls that make a tensor for an optimizer to train.
PARAMETER_MAKERS = words("Parameter requires_grad_")
#: Calls that train a model.
TRAINERS = words("backward fit")
#: Calls that run the function which they are given once for each trial.
SWEEPERS = words("agent fmin gp_minimize optimize")
#: Methods of a trial whose argument the study keeps.
TRIAL_KEEPERS = words("set_user_attr")
