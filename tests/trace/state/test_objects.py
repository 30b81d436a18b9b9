"""Attributes of objects and classes are read as they are now, and stores to them arrive."""

import abc
import contextlib
import copy
import dataclasses
import enum
import functools
import types
import typing

import numpy as np

from tests.trace.state.twins import outcome, ramp, twins, twins_or_refused


@twins
def test_attributes_edited_rebound_shadowed_and_deleted(jit):
    class Base:
        gain = 2.0

    class Layer(Base):
        @jit
        def apply(self, x):
            return x * self.w * self.gain

    layer = Layer()
    layer.w = ramp()
    for edit in (
        lambda: None,
        lambda: layer.w.fill(7),
        lambda: setattr(layer, "w", ramp() + 1),
        lambda: setattr(Base, "gain", 3.0),
        lambda: setattr(Layer, "gain", 4.0),
        lambda: setattr(layer, "gain", 5.0),
        lambda: delattr(layer, "gain"),
        lambda: setattr(Layer, "gain", property(lambda self: 6.0)),
        lambda: delattr(layer, "w"),
    ):
        edit()
        yield outcome(layer.apply, ramp())


@twins(compilations=1)
def test_instances_share_a_compilation_but_no_state(jit):
    class Total:
        def __init__(self):
            self.sum, self.count = np.zeros(3), 0

        @jit
        def add(self, x):
            self.sum += x
            self.count += 1

    a, b = Total(), Total()
    for total in (a, b, a, a, b):
        yield total.add(ramp())


@twins(compilations=3)
def test_attribute_made_on_the_first_call(jit):
    class Smoother:
        @jit
        def __call__(self, x):
            if not hasattr(self, "mean"):
                self.mean = np.zeros_like(x)
            self.mean = self.mean + x
            self.calls = getattr(self, "calls", 0) + 1
            return self.mean

    smoother = Smoother()
    for _ in range(5):
        yield smoother(ramp())


@twins
def test_methods_replaced_and_overridden(jit):
    class Base:
        def inner(self, x):
            return x + 1

        @jit
        def outer(self, x):
            return self.inner(x)

    class Child(Base):
        def inner(self, x):
            return super().inner(x) * 2

    base, child = Base(), Child()
    yield base.outer(ramp()), child.outer(ramp())
    Base.inner = lambda self, x: x * 2
    yield base.outer(ramp()), child.outer(ramp())
    base.inner = lambda x: x + 1
    yield base.outer(ramp())


@twins
def test_slots_properties_and_private_names(jit):
    class Point:
        __slots__ = ("_x", "moves")

        @property
        def x(self):
            return self._x

        @x.setter
        def x(self, value):
            self._x, self.moves = value, self.moves + 1

    class Walker:
        def __init__(self):
            self.__point = Point()
            self.__point._x, self.__point.moves = ramp(), 0

        @jit
        def walk(self, step):
            self.__point.x += step

    walker = Walker()
    for _ in range(3):
        yield walker.walk(ramp())


@twins
def test_class_counters_and_class_and_static_methods(jit):
    class Model:
        made = 0

        def __init__(self, w):
            type(self).made += 1
            self.w = self.doubled(w)

        @staticmethod
        @jit
        def doubled(x):
            return x * 2

        @classmethod
        @jit
        def of(cls, x):
            return cls(x)

    for _ in range(3):
        yield Model.of(ramp())


@twins
def test_cached_property_is_computed_once(jit):
    class Grid:
        w = ramp()

        @functools.cached_property
        def doubled(self):
            print("computing")
            return self.w * 2

    grid, f = Grid(), jit(lambda grid, x: grid.doubled + x)
    for _ in range(3):
        yield f(grid, ramp())
        grid.w += 1


@twins
def test_getattr_and_setattr_hooks(jit):
    class Module:
        def __init__(self):
            object.__setattr__(self, "parameters", {})

        def __setattr__(self, name, value):
            self.parameters[name] = value

        def __getattr__(self, name):
            try:
                return self.parameters[name]
            except KeyError:
                raise AttributeError(name) from None

    @jit
    def step(module, x):
        module.w = getattr(module, "w", x) + x

    module = Module()
    for _ in range(3):
        yield step(module, ramp())


@twins
def test_dict_with_attribute_access(jit):
    class Config(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    @jit
    def step(x):
        config.last = x * config.rate

    config = Config(rate=2.0)
    for config.rate in (2.0, 3.0, 4.0):
        yield step(ramp())


@twins
def test_dict_that_is_its_own_attributes(jit):
    class Config(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    @jit
    def step(x):
        config.last = x * config.rate
        return config["last"]

    config = Config(rate=2.0)
    for config.rate in (2.0, 3.0, 4.0):
        yield step(ramp())


@twins
def test_dataclasses(jit):
    @dataclasses.dataclass(frozen=True)
    class Config:
        rate: float = 0.5
        kind: str = "scale"

    @dataclasses.dataclass
    class State:
        w: np.ndarray
        steps: int = 0
        seen: list = dataclasses.field(default_factory=list)

    @jit
    def step(state, config):
        state.seen.append(dataclasses.asdict(config))
        w = state.w * config.rate if config.kind == "scale" else state.w
        return dataclasses.replace(state, w=w, steps=state.steps + 1), config == Config()

    state = State(ramp())
    for config in (Config(), Config(2.0), Config(2.0, "keep"), Config()):
        state, is_default = step(state, config)
        yield is_default


@twins
def test_enums_and_named_tuples(jit):
    class Mode(enum.Enum):
        ADD, SCALE = 1, 2

    class Pair(typing.NamedTuple):
        w: np.ndarray
        mode: Mode

        def applied(self):
            match self.mode:
                case Mode.ADD:
                    return self._replace(w=self.w + 1, mode=Mode.SCALE)
            return Pair(self.w * self.mode.value, Mode["ADD"])

    f, pair = jit(lambda pair: pair.applied()), Pair(ramp(), Mode.ADD)
    for _ in range(4):
        yield (pair := f(pair))


@twins
def test_attributes_of_enum_members_are_live(jit):
    class Stage(enum.Enum):
        TRAIN = 1

        def __init__(self, value):
            self.gain = 2.0

    f = jit(lambda x: x * Stage.TRAIN.gain)
    yield f(ramp())
    Stage.TRAIN.gain = 3.0
    yield f(ramp())


@twins
def test_abstract_classes(jit):
    class Layer(abc.ABC):
        @abc.abstractmethod
        def forward(self, x): ...

        def __call__(self, x):
            return self.forward(x)

    class Double(Layer):
        def forward(self, x):
            return x * 2

    f = jit(lambda kind, x: (kind()(x), isinstance(kind(), Layer)))
    yield f(Double, ramp())
    yield outcome(jit(lambda: Layer()))


@twins
def test_operator_overloading(jit):
    class Dual:
        __array_priority__ = 100

        def __init__(self, value, slope):
            self.value, self.slope = value, slope

        def __mul__(self, other):
            other = other if isinstance(other, Dual) else Dual(other, 0)
            return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)

        __rmul__ = __mul__

        def __iadd__(self, other):
            self.value += other.value
            return self

    @jit
    def f(total, x):
        total += 2 * (x * Dual(x, 1.0))
        return total, x * total

    total = Dual(ramp(), ramp())
    for _ in range(2):
        yield f(total, ramp())


@twins
def test_context_managers(jit):
    state = types.SimpleNamespace(gain=1.0, depth=0, exits=0)

    @contextlib.contextmanager
    def gain(value):
        old, state.gain = state.gain, value
        try:
            yield
        finally:
            state.gain = old

    class Nested:
        def __enter__(self):
            state.depth += 1
            return state.depth

        def __exit__(self, *error):
            state.depth -= 1
            state.exits += 1

    @jit
    def f(x):
        with gain(3.0), Nested() as depth, np.errstate(all="ignore"):
            y = x * state.gain + depth
        return y * state.gain

    for state.gain in (1.0, 2.0, 2.0):
        yield f(ramp())


@twins
def test_copies_of_objects(jit):
    class Net:
        def __init__(self):
            self.layers = [ramp(), ramp()]

    @jit
    def step(net):
        best, alias = copy.deepcopy(net), copy.copy(net)
        net.layers[0] += 1
        return best, alias

    net = Net()
    for _ in range(2):
        yield step(net)


@twins
def test_two_arguments_that_are_sometimes_one_object(jit):
    @jit
    def f(a, b):
        a.w = a.w + 1
        return b.w, a is b

    p, q = types.SimpleNamespace(w=ramp()), types.SimpleNamespace(w=ramp())
    for pair in ((p, q), (p, p), (q, p), (q, q)):
        yield f(*pair)


@twins
def test_class_attribute_written_and_read_through_an_instance(jit):
    class Counter:
        total = 0

        @jit
        def tick(self, x):
            Counter.total += 1
            self.__class__.last = x + self.total
            return self.last

    for _ in range(3):
        yield Counter().tick(ramp())


@twins
def test_vars_and_dunder_dict(jit):
    @jit
    def step(model):
        for name, value in vars(model).items():
            setattr(model, name, value * 2)
        model.__dict__.update(last=model.w)

    class Model:
        pass

    model = Model()
    model.w = ramp()
    for _ in range(3):
        yield step(model)


@twins
def test_sequence_protocol_of_a_users_class(jit):
    class Data:
        def __init__(self):
            self.rows = [ramp(), ramp()]

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, k):
            return self.rows[k]

    data, f = Data(), jit(lambda data: sum(data) / len(data) if data else None)
    yield f(data)
    data.rows.pop()
    yield f(data)
    data.rows.pop()
    yield f(data)


@twins
def test_descriptor_with_state_of_its_own(jit):
    class Scaled:
        gain = 2.0

        def __set_name__(self, owner, name):
            self.name = f"_{name}"

        def __get__(self, instance, owner):
            return getattr(instance, self.name) * self.gain

        def __set__(self, instance, value):
            setattr(instance, self.name, value)

    class Layer:
        w = Scaled()

        @jit
        def step(self):
            self.w = self.w

    layer = Layer()
    layer.w = ramp()
    for Scaled.gain in (2.0, 3.0):
        yield layer.step()


@twins
def test_metaclass_attributes_are_live(jit):
    class Meta(type):
        gain = 2.0

        @property
        def doubled(cls):
            return cls.w * 2

    class Settings(metaclass=Meta):
        w = ramp()

    f = jit(lambda x: x * Settings.gain + Settings.doubled)
    yield f(ramp())
    Meta.gain, Settings.w = 3.0, ramp() + 1
    yield f(ramp())


@twins
def test_attribute_of_a_number_subclass_is_live(jit):
    class Quantity(float):
        gain = 2.0

    q = Quantity(1.5)
    f = jit(lambda x: x * q.gain)
    yield f(ramp())
    q.gain = 3.0
    yield f(ramp())


@twins
def test_objects_as_keys(jit):
    class Parameter:
        def __init__(self):
            self.data = ramp()

    @jit
    def step(parameters):
        for p in parameters:
            by_object[p] = by_object.get(p, 0) + p.data
            by_id[id(p)] = by_id.get(id(p), 0) + p.data
        return [by_id[id(p)] for p in parameters]

    parameters, by_object, by_id = [Parameter(), Parameter()], {}, {}
    results = [step(parameters), step(parameters), step(parameters[::-1])]
    by_id = list(by_id.values())
    yield results


@twins
def test_objects_found_by_equality(jit):
    @dataclasses.dataclass(frozen=True)
    class Key:
        name: str

    table = {Key("a"): 2.0}

    @jit
    def f(x, key):
        table[Key("b")] = 5.0
        return x * table[key] * table[Key("a")]

    for name in "abab":
        yield f(ramp(), Key(name))


@twins_or_refused
def test_an_object_changes_its_class(jit):
    class Closed:
        gain = 0.0

    class Open:
        gain = 1.0

    @jit
    def f(gate, x):
        gate.__class__ = Open
        return x * gate.gain

    yield f(Closed(), ramp())


@twins
def test_special_methods_and_properties_that_are_decorated(jit):
    class Vector:
        @jit
        def __init__(self, x):
            self.x = x * 2

        @jit
        def __add__(self, other):
            return Vector(self.x + other.x)

        @property
        @jit
        def total(self):
            return self.x.sum()

    for k in range(2):
        yield (Vector(ramp()) + Vector(ramp() + k)).total


@twins
def test_a_callable_object_is_decorated(jit):
    class Ramp:
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return x * self.calls

    f = jit(Ramp())
    for _ in range(3):
        yield f(ramp())
