"""Programs with assertions, control flow and lists, whose inputs decide whether TensorFlow raises an error."""

from functools import cache

import numpy as np

FORMS = ("function", "lowered", "tf1")
FEEDS = [
    {"x": np.float32(x), "n": np.int32(n)}
    for x in ([1, 2, 3], [1, -2, 3], [1, 2, np.nan], [4, np.inf, 1, 2])
    for n in (-1, 0, 1, 3, 4)
]
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function


def after(tf, effect, x):
    with tf.control_dependencies([effect]):
        return tf.identity(x)


def positive(tf, x):
    return after(tf, tf.debugging.assert_positive(x, message="x {0} %s"), x)


@program
def assertion(tf, x, n):
    return positive(tf, x) * 2


@program
def assertion_with_formatted_text(tf, x, n):
    text = tf.strings.join([tf.strings.format("x is {}", x), tf.strings.as_string(n)])
    return after(tf, tf.Assert(n > 0, [text, x]), x)


@program
def assertion_behind_a_group(tf, x, n):
    return after(tf, tf.group(tf.Assert(n > 0, ["n", n]), tf.debugging.check_numerics(x, "x")), x)


@program
def assertion_on_sizes(tf, x, n):
    return after(tf, tf.debugging.assert_equal(tf.shape(x)[0], 3), x)


@program
def assertion_in_nested_functions(tf, x, n):
    inner = tf.function(lambda a: positive(tf, a), autograph=False)
    return after(tf, tf.function(lambda a: inner(a) + 1, autograph=False)(x), -x)


@program
def assertion_in_a_branch(tf, x, n):
    return tf.cond(n > 0, lambda: positive(tf, x), lambda: -x)


@program
def false_assertion_in_a_branch(tf, x, n):
    return tf.cond(n > 0, lambda: after(tf, tf.Assert(False, ["never"]), x), lambda: -x)


@program
def assertion_in_an_unused_branch(tf, x, n):
    return after(tf, tf.cond(n > 0, lambda: x, lambda: tf.debugging.check_numerics(x, "x")), x)


@program
def assertion_around_a_branch(tf, x, n):
    effect = tf.debugging.assert_positive(x)
    return tf.cond(n > 0, lambda: after(tf, effect, x), lambda: -x)


@program
def assertion_in_a_case(tf, x, n):
    return tf.switch_case(n, [lambda: x, lambda: positive(tf, x), lambda: tf.ensure_shape(x, [3]) * 2])


@program
def assertion_in_a_loop(tf, x, n):
    return tf.while_loop(lambda k, a: k < n, lambda k, a: (k + 1, positive(tf, a) - 0.3), (0, x))[1]


@program
def assertion_in_the_condition_of_a_loop(tf, x, n):
    return tf.while_loop(lambda k, a: after(tf, tf.Assert(k < 4, [k]), k) < n, lambda k, a: (k + 1, a * 2), (0, x))[1]


@program
def assertion_in_a_branch_of_an_unused_loop(tf, x, n):
    def body(k):
        return tf.cond(k > 1, lambda: after(tf, tf.debugging.assert_positive(x), k), lambda: k) + 1

    return after(tf, tf.nest.flatten(tf.while_loop(lambda k: k < n, body, [0]))[0], x)


@program
def division_in_a_branch(tf, x, n):
    return tf.cond(x[1] > 0, lambda: 7 // n, lambda: n)


@program
def guarded_division_never_fails(tf, x, n):
    square = tf.function(lambda a: a * a, autograph=False)
    return tf.switch_case(n, [lambda: n, lambda: 7 // n, lambda: tf.cond(n > 0, lambda: 7 % n, lambda: square(n))])


@program
def printing_never_fails(tf, x, n):
    return after(tf, tf.print("", end=""), x)


@program
def reading_a_list(tf, x, n):
    items = tf.TensorArray(tf.float32, tf.shape(x)[0], clear_after_read=False).unstack(x)
    if items.handle is None:
        size = tf.raw_ops.TensorListLength(input_handle=items.flow)
    else:
        size = tf.raw_ops.TensorArraySizeV3(handle=items.handle, flow_in=items.flow)
    return items.read(n) + tf.cast(size, tf.float32)


@program
def writing_a_list(tf, x, n):
    return tf.TensorArray(tf.float32, 4, element_shape=[2]).write(n, x[:2]).stack()


@program
def filling_a_list_in_a_loop(tf, x, n):
    items = tf.TensorArray(tf.float32, 3, element_shape=[])
    return tf.while_loop(lambda k, a: k < n, lambda k, a: (k + 1, a.write(k, x[k])), (0, items))[1].stack()


@program
def switch_of_a_reference_never_fails(tf, x, n):
    """Freezing leaves a RefSwitch where a branch read a variable. `build` renames this Switch to one."""
    return tf.raw_ops.Merge(inputs=[y * k for k, y in enumerate(tf.raw_ops.Switch(data=x, pred=n > 0, name="ref"))])[0]


@cache
def build(oracle, name, form):
    """The GraphDef, the name of its output, and the function with which TensorFlow runs it."""
    tf, v1 = oracle.tf, oracle.tf.compat.v1
    specs = {"x": tf.TensorSpec([None], tf.float32, "x"), "n": tf.TensorSpec([], tf.int32, "n")}
    if form == "tf1":
        v1.disable_control_flow_v2()
        try:
            with tf.Graph().as_default() as graph:
                y = PROGRAMS[name](tf, *(v1.placeholder(s.dtype, s.shape, s.name) for s in specs.values()))
        finally:
            v1.enable_control_flow_v2()
        graph_def = graph.as_graph_def()
    else:
        concrete = tf.function(lambda x, n: PROGRAMS[name](tf, x, n), autograph=False).get_concrete_function(**specs)
        (y,) = concrete.outputs
        graph_def = oracle.frozen(concrete) if form == "lowered" else concrete.graph.as_graph_def()
    with tf.Graph().as_default():
        tf.import_graph_def(graph_def, name="")
        session = v1.Session()
    for node in graph_def.node:
        node.op = "RefSwitch" if node.name == "ref" else node.op
    return graph_def, y.name, lambda feeds: session.run(y.name, {f"{key}:0": x for key, x in feeds.items()})
