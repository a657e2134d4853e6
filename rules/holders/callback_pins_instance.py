from collections.abc import Iterator
from functools import partial

from leaklint_rules.holders import callbacks

from leaklint.analysis import classes, evaluate, heavy_objects, references, repetition
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Class,
    Constant,
    Module,
    Node,
    Text,
)
from leaklint.facts.syntax import describe
from leaklint.findings import Fix
from leaklint.fix import names
from leaklint.fix.editor import Editor
from leaklint.rule import (
    Evidence,
    Exposure,
    Leak,
    Severity,
    Watch,
    rule,
)


@rule("LK104", "callback-pins-instance", Severity.ERROR)
def callback_pins_instance(module: Module) -> Iterator[Leak]:
    """`atexit`, a signal handler or `weakref.finalize` holds an object with tensors.

    ## Why it leaks

    These keep their callback until the process ends, and a bound method or a closure holds `self`.
    A finalizer that refers to its own object never runs at all. A signal has one handler, so it
    pins only the last instance, unless each handler keeps the one before.

    ## Example

    ```python
    class Runner:
        def __init__(self, log):
            self.model, self.log = nn.Linear(8, 8), log
            atexit.register(self.close)

        def close(self):
            self.log.close()
    ```

    ## Use instead

    ```python
    class Runner:
        def __init__(self, log):
            self.model, self.log = nn.Linear(8, 8), log
            weakref.finalize(self, log.close)
    ```

    ## Fix

    Unsafe. A method that is registered with `atexit`, and that the project also calls, unregisters
    itself.

    ## Known limits

    A class that unregisters the callback, or restores the handler, is left alone, and so is one
    that a script builds only once. A signal handler is reported only if the instance also keeps the
    previous handler.
    """
    if not any(word in module.text for word in ("atexit", "signal", "finalize")):
        return
    for definition, instance in references.instances_in(module):
        for call, callback in callbacks.lasting_callbacks(instance):
            state = heavy_objects.state_of(definition)
            if state and repetition.may_be_built_often(definition):
                yield Leak(
                    call,
                    f"`{describe(call.func)}` keeps every `{definition.name}` alive, through "
                    f"`{describe(callback)}`",
                    "register a function that holds only what it needs, not `self`, or undo "
                    "the registration when done",
                    [Evidence(state, "this is what it keeps")],
                    [Watch("registry", callback)],
                    exposure=Exposure(
                        "instance", "build one and reuse it, or build each in a process of its own"
                    ),
                    repair=partial(_unregistered_when_run, definition, call, callback),
                )


def _unregistered_when_run(definition: Class, call: Call, callback: Node) -> Fix | None:
    if evaluate.foreign_name(call.func) != "atexit.register" or not isinstance(callback, Attribute):
        return None
    method = classes.method(definition, callback.name)
    # One that is called now and then, to save a checkpoint say, must still run at exit.
    if not method or not method.body.find(Call) or not callbacks.is_called_last(method):
        return None
    editor = Editor(call.module)
    first = next(s for s in method.body.statements if not isinstance(s, Constant | Text))
    unregister = names.spelled(editor, "atexit.unregister", first)
    editor.lines_before(first, f"{unregister}({method.parameters[0].name}.{method.name})")
    return editor.fix(
        f"let `{method.name}` unregister itself", "once it has been called, it is not run at exit"
    )
