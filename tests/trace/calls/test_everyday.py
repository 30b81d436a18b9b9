"""Programs as people write them, to which only the decorator is added."""

import argparse
import itertools
import math
from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np

from tests.trace.state.twins import outcome, twins


def normal(*shape):
    return np.random.standard_normal(shape)


def softmax(x):
    exp = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return exp / np.sum(exp, axis=-1, keepdims=True)


@twins(compilations=2)
def test_adam(jit):
    class Adam:
        def __init__(self, lr=0.01, betas=(0.9, 0.999)):
            self.lr, self.betas, self.t, self.m, self.v = lr, betas, 0, None, None

        @jit
        def update(self, params, grads):
            if self.m is None:
                self.m = {k: np.zeros_like(p) for k, p in params.items()}
                self.v = {k: np.zeros_like(p) for k, p in params.items()}
            self.t += 1
            b1, b2 = self.betas
            lr = self.lr * math.sqrt(1 - b2**self.t) / (1 - b1**self.t)
            for k in params:
                self.m[k] = b1 * self.m[k] + (1 - b1) * grads[k]
                self.v[k] += (1 - b2) * (grads[k] ** 2 - self.v[k])
                params[k] -= lr * self.m[k] / (np.sqrt(self.v[k]) + 1e-8)

    adam, params = Adam(), {"w": normal(2, 3).astype(np.float32), "b": normal(3)}
    for _ in range(5):
        yield adam.update(params, {k: 2 * p for k, p in params.items()})


@twins(compilations=2)
def test_sgd_with_momentum_clipping_and_a_schedule(jit):
    @dataclass
    class Parameter:
        data: np.ndarray
        grad: np.ndarray

    class SGD:
        def __init__(self, params):
            self.params, self.lr, self.velocity = params, 0.1, [np.zeros_like(p.data) for p in params]

        @jit
        def step(self):
            norm = math.sqrt(sum(float((p.grad**2).sum()) for p in self.params))
            for i, p in enumerate(self.params):
                self.velocity[i] = 0.9 * self.velocity[i] - self.lr * min(1.0, 1 / (norm + 1e-6)) * p.grad
                p.data += self.velocity[i]
                p.grad.fill(0)
            return norm

    sgd = SGD([Parameter(normal(3), normal(3)) for _ in range(2)])
    for _ in range(5):
        yield sgd.step()
        sgd.lr *= 0.5
        sgd.params[0].grad += normal(3)


@twins(compilations=2)
def test_dropout_and_batch_norm(jit):
    class Block:
        def __init__(self):
            self.training, self.p, self.mean, self.var = True, 0.3, np.zeros(3), np.ones(3)

        @jit
        def __call__(self, x):
            if not self.training:
                return (x - self.mean) / np.sqrt(self.var + 1e-5)
            mean, var = x.mean(axis=0), x.var(axis=0)
            self.mean = 0.9 * self.mean + 0.1 * mean
            self.var = 0.9 * self.var + 0.1 * var
            self.mask = np.random.binomial(1, 1 - self.p, size=x.shape) / (1 - self.p)
            return (x - mean) / np.sqrt(var + 1e-5) * self.mask

    block = Block()
    for block.training in (True, True, False, True, False):
        yield block(normal(4, 3))


@twins(compilations=1)
def test_mlp_that_caches_activations(jit):
    class Linear:
        def __init__(self, n, m):
            self.w, self.b = normal(n, m), np.zeros(m)

        def forward(self, x):
            self.x = x
            return x.dot(self.w) + self.b

        def backward(self, grad, lr):
            result = grad @ self.w.T
            self.w -= lr * self.x.T @ grad
            self.b -= lr * grad.sum(axis=0)
            return result

    class ReLU:
        def forward(self, x):
            self.off = x <= 0
            out = x.copy()
            out[self.off] = 0
            return out

        def backward(self, grad, lr):
            grad[self.off] = 0
            return grad

    layers, losses = [Linear(3, 5), ReLU(), Linear(5, 2)], []

    @jit
    def train(x, y, lr=0.1):
        for layer in layers:
            x = layer.forward(x)
        grad = softmax(x)
        losses.append(-np.log(grad[range(len(y)), y]).mean())
        grad[np.arange(len(y)), y] -= 1
        for layer in reversed(layers):
            grad = layer.backward(grad, lr)
        print(f"loss {losses[-1]:.3f}, accuracy {np.mean(x.argmax(1) == y):.0%}")

    for _ in range(3):
        yield train(normal(4, 3), np.random.randint(2, size=4))


@twins(compilations=2)
def test_kalman_filter(jit):
    class Kalman:
        def __init__(self):
            self.x, self.P, self.H = np.zeros(2), np.eye(2), np.array([[1.0, 0]])

        @jit
        def step(self, z, dt):
            F = np.array([[1, dt], [0, 1]])
            self.x, self.P = F @ self.x, F @ self.P @ F.T + 0.01 * np.eye(2)
            if z is not None:
                K = self.P @ self.H.T @ np.linalg.inv(self.H @ self.P @ self.H.T + 0.5)
                self.x += K @ (z - self.H @ self.x)
                self.P = (np.eye(len(self.x)) - K @ self.H) @ self.P
            return self.x

    kalman = Kalman()
    for z, dt in ((1.0, 0.1), (1.5, 0.2), (None, 0.1), (2.5, 0.3)):
        yield kalman.step(z, dt)


@twins(compilations=1)
def test_k_means(jit):
    points = normal(12, 2)

    @jit
    def step(centres):
        labels = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
        for k in range(len(centres)):
            centres[k] = points[labels == k].mean(axis=0)
        return labels

    centres = points[:2].copy()
    for _ in range(3):
        yield step(centres)


@twins(compilations=3)
def test_ring_buffer(jit):
    class Ring:
        def __init__(self):
            self.data, self.head, self.count = np.zeros((4, 3)), 0, 0

        @jit
        def push(self, x):
            self.data[self.head] = x
            self.head = (self.head + 1) % len(self.data)
            self.count = min(self.count + 1, len(self.data))
            return self.data[: self.count].mean(axis=0)

    ring = Ring()
    for _ in range(10):
        yield ring.push(normal(3))


@twins(compilations=3)
def test_replay_buffer(jit):
    class Replay:
        def __init__(self):
            self.states, self.rewards, self.dones = np.zeros((8, 3), np.float32), np.zeros(8), np.zeros(8, bool)
            self.size, self.rng = 0, np.random.default_rng(0)

        @jit
        def add(self, state, reward, done):
            self.states[self.size], self.rewards[self.size], self.dones[self.size] = state, reward, done
            self.size += 1

        @jit
        def sample(self, count=2):
            rows = self.rng.integers(0, self.size, size=count)
            return {"states": self.states[rows], "targets": self.rewards[rows] * (1 - self.dones[rows])}

    replay = Replay()
    for step in range(7):
        yield replay.add(normal(3), step / 2, step % 3 == 2), replay.sample()


@twins(compilations=3)
def test_running_statistics(jit):
    class Welford:
        count, mean, m2, low = 0, 0.0, 0.0, float("inf")

        @jit
        def add(self, x):
            self.count += 1
            delta = x - self.mean
            self.mean += delta / self.count
            self.m2 += delta * (x - self.mean)
            self.low = np.minimum(self.low, x)
            return self.std

        @property
        def std(self):
            return np.sqrt(self.m2 / (self.count - 1)) if self.count > 1 else 0.0

    statistics = Welford()
    for _ in range(6):
        yield statistics.add(normal(3))


@twins(compilations=1)
def test_particles(jit):
    class Box:
        def __init__(self):
            self.state, self.time = normal(5, 4), 0.0
            self.position, self.velocity = self.state[:, :2], self.state[:, 2:]

        @jit
        def step(self, dt):
            apart = self.position[None] - self.position[:, None]
            distance = np.sqrt((apart**2).sum(-1))
            np.fill_diagonal(distance, np.inf)
            self.velocity += dt * (apart / distance[..., None] ** 3).sum(1)
            self.position += dt * self.velocity
            self.velocity[np.abs(self.position) > 1] *= -1
            self.time += dt
            return 0.5 * np.sum(self.state[:, 2:] ** 2)

    box = Box()
    for _ in range(3):
        yield box.step(0.01)


@twins(compilations=1)
def test_heat_stencil(jit):
    @jit
    def diffuse(u, steps, alpha=0.1):
        for _ in range(steps):
            old = u.copy()
            u[1:-1, 1:-1] += alpha * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
            u[0], u[:, -1] = 1, u[:, -2]
        return np.abs(u - old).max()

    u = normal(5, 5)
    for _ in range(2):
        yield diffuse(u, 2)


@twins(compilations=1)
def test_metropolis(jit):
    class Chains:
        def __init__(self, log_p):
            self.x, self.log_p, self.accepted, self.rng = np.zeros(3), log_p, 0, np.random.default_rng(0)

        @jit
        def step(self, width):
            proposal = self.x + width * self.rng.standard_normal(self.x.shape)
            accept = np.log(self.rng.uniform(size=len(self.x))) < self.log_p(proposal) - self.log_p(self.x)
            self.x = np.where(accept, proposal, self.x)
            self.accepted += int(accept.sum())

    chains = Chains(lambda x: -0.5 * x**2)
    for step in range(5):
        yield chains.step(1 / (step + 1))


@twins(compilations=3)
def test_gpt_over_a_growing_list_of_tokens(jit):
    def layer_norm(x, g, b):
        return g * (x - np.mean(x, axis=-1, keepdims=True)) / np.sqrt(np.var(x, axis=-1, keepdims=True) + 1e-5) + b

    def attention(x, qkv, heads):
        mask = (1 - np.tri(x.shape[0], dtype=x.dtype)) * -1e10
        parts = [np.split(part, heads, axis=-1) for part in np.split(x @ qkv, 3, axis=-1)]
        return np.hstack([softmax(q @ k.T / np.sqrt(q.shape[-1]) + mask) @ v for q, k, v in zip(*parts, strict=True)])

    @jit
    def gpt(tokens, words, places, blocks, heads):
        x = words[tokens] + places[range(len(tokens))]
        for block in blocks:
            x = x + attention(layer_norm(x, **block["norm"]), block["qkv"], heads)
        return x @ words.T

    block = {"norm": {"g": normal(4), "b": normal(4)}, "qkv": normal(4, 12)}
    params, tokens = {"words": normal(9, 4), "places": normal(16, 4), "blocks": [block]}, [1, 2]
    for _ in range(8):
        yield (logits := gpt(tokens, **params, heads=2))
        tokens.append(int(np.argmax(logits[-1])))


@twins(compilations=3)
def test_cache_by_concatenation(jit):
    class Attention:
        keys = None

        @jit
        def __call__(self, x):
            self.keys = x[None] if self.keys is None else np.concatenate([self.keys, x[None]])
            return softmax(self.keys @ x) @ self.keys

    attention = Attention()
    for _ in range(8):
        yield attention(normal(3))


@twins(compilations=3)
def test_cache_by_position(jit):
    class Attention:
        def __init__(self):
            self.keys, self.position = np.zeros((16, 3)), 0

        @jit
        def __call__(self, x):
            end = self.position + len(x)
            self.keys[self.position : end] = x
            self.position = end
            return softmax(x @ self.keys[:end].T) @ self.keys[:end]

    attention = Attention()
    for rows in (3, 1, 1, 1, 1, 1, 1):
        yield attention(normal(rows, 3))


@twins(compilations=1)
def test_recurrent_network(jit):
    w, state = normal(3, 3), {"h": np.zeros(3)}

    @jit
    def run(tokens):
        hs, loss = {-1: np.copy(state["h"])}, 0
        for t in range(len(tokens)):
            x = np.zeros(3)
            x[tokens[t]] = 1
            hs[t] = np.tanh(np.dot(w, hs[t - 1]) + x)
            loss += -np.log(softmax(hs[t])[tokens[t]])
        state["h"] = hs[len(tokens) - 1]
        return loss

    for tokens in ([0, 1], [2, 1], [1, 0]):
        yield run(tokens)


@twins(compilations=2)
def test_q_learning(jit):
    class Agent:
        def __init__(self):
            self.q, self.epsilon = np.zeros((3, 2)), 0.9

        @jit
        def step(self, state, action, reward, following):
            self.q[state, action] += 0.5 * (reward + 0.9 * np.max(self.q[following]) - self.q[state][action])
            self.epsilon = max(0.1, self.epsilon * 0.8)
            if np.random.rand() < self.epsilon:
                return np.random.choice(2)
            return int(np.argmax(self.q[following]))

    agent, action = Agent(), 0
    for step in range(8):
        yield (action := agent.step(step % 3, action, step / 2, (step + 1) % 3))


@twins(compilations=1)
def test_runge_kutta(jit):
    def pendulum(t, y, damping):
        angle, speed = y
        return np.array([speed, -damping * speed - math.sin(angle) + np.cos(t)])

    @jit
    def step(f, t, y, h, *args):
        k1 = f(t, y, *args)
        k2 = f(t + h / 2, y + h / 2 * k1, *args)
        return t + h, y + h * k2

    t, y = 0.0, normal(2)
    for _ in range(3):
        t, y = step(pendulum, t, y, 0.1, 0.2)
        yield


@twins(compilations=1)
def test_game_of_life(jit):
    @jit
    def step(board):
        count = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
        board[...] = (count == 3) | (board == 1) & (count == 2)
        return np.count_nonzero(board)

    board = (normal(5, 5) > 0).astype(np.uint8)
    for _ in range(3):
        yield step(board)


@twins(compilations=2)
def test_estimator_with_fit_and_transform(jit):
    class Scaler:
        @jit
        def fit(self, X):
            X = np.asarray(X, dtype=float)
            if X.ndim != 2:
                raise ValueError(f"expected 2 axes, got {X.ndim}")
            self.n_samples_, self.n_features_ = X.shape
            self.mean_, self.scale_ = X.mean(axis=0), X.std(axis=0)
            self.scale_[self.scale_ == 0] = 1.0
            return self

        @jit
        def transform(self, X):
            return (X - self.mean_) / self.scale_

    for _ in range(2):
        yield Scaler().fit(normal(4, 3)).transform(normal(4, 3))


@twins(compilations=1)
def test_autograd_with_closures(jit):
    class Value:
        def __init__(self, data, parents=()):
            self.data, self.grad, self.parents, self.back = data, np.zeros_like(data), set(parents), None

        def __mul__(self, other):
            out = Value(self.data * other.data, (self, other))

            def back():
                self.grad += other.data * out.grad
                other.grad += self.data * out.grad

            out.back = back
            return out

        def backward(self):
            order, seen = [], set()

            def visit(value):
                if value not in seen:
                    seen.add(value)
                    for parent in value.parents:
                        visit(parent)
                    order.append(value)

            visit(self)
            self.grad = np.ones_like(self.data)
            for value in reversed(order):
                if value.back:
                    value.back()

    w = Value(normal(3))

    @jit
    def step(x):
        (w * Value(x) * w).backward()
        w.data -= 0.1 * w.grad

    for _ in range(3):
        yield step(normal(3))


@twins(compilations=4)
def test_moving_average_of_frames(jit):
    frames = deque(maxlen=3)

    @jit
    def smooth(frame):
        frames.append(frame.astype(np.float32) / 255)
        return np.mean(frames, axis=0)

    for _ in range(6):
        yield smooth(np.random.randint(256, size=3, dtype=np.uint8))


@twins(compilations=1)
def test_particle_filter(jit):
    rng = np.random.default_rng(0)

    @jit
    def step(particles, weights, z):
        particles += rng.normal(0, 0.1, len(particles))
        weights *= np.exp(-0.5 * (particles - z) ** 2)
        weights /= weights.sum()
        particles[:] = particles[rng.choice(len(particles), size=len(particles), p=weights)]
        weights.fill(1 / len(weights))
        return np.average(particles, weights=weights)

    particles, weights = normal(6), np.ones(6)
    for z in (0.1, 0.4, 0.2):
        yield step(particles, weights, z)


@twins(compilations=1)
def test_epoch_of_minibatches(jit):
    X, y, model = normal(4, 3), normal(4), {"w": np.zeros(3), "b": 0.0}

    def batches(size):
        order = np.random.permutation(len(X))
        for start in range(0, len(X), size):
            rows = order[start : start + size]
            yield X[rows], y[rows]

    @jit
    def epoch(lr):
        for inputs, targets in batches(2):
            error = inputs @ model["w"] + model["b"] - targets
            model["w"] -= lr * inputs.T @ error
            model["b"] = float(model["b"] - lr * error.mean())

    for lr in (0.1, 0.05, 0.02):
        yield epoch(lr)


@twins(compilations=1)
def test_sampling_a_token(jit):
    rng, tokens = np.random.default_rng(0), []

    @jit
    def sample(logits, temperature=0.8, top=3):
        best = np.argsort(logits)[-top:]
        tokens.append(int(rng.choice(best, p=softmax(logits[best] / temperature))))
        return tokens[-1]

    for _ in range(4):
        yield sample(normal(6))


@twins(compilations=1)
def test_controller_of_plain_numbers(jit):
    @dataclass(slots=True)
    class PID:
        integral: float = 0.0
        last: float = 0.0

        @jit
        def __call__(self, error, dt=0.1):
            self.integral += error * dt
            slope, self.last = (error - self.last) / dt, error
            return np.clip(2 * error + self.integral + 0.1 * slope, -1, 1)

    pid = PID()
    for error in (0.3, 0.2, -0.9, 0.0):
        yield pid(error)


@twins(compilations=2)
def test_convolution_by_columns(jit):
    class Conv:
        def __init__(self):
            self.w = normal(2, 1, 2, 2)

        @jit
        def forward(self, x, pad=1):
            n, c, h, w = x.shape
            out_h, out_w = h + 2 * pad - 1, w + 2 * pad - 1
            image = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], "constant")
            columns = np.zeros((n, c, 2, 2, out_h, out_w))
            for i, j in itertools.product(range(2), repeat=2):
                columns[:, :, i, j] = image[:, :, i : i + out_h, j : j + out_w]
            self.columns = columns.transpose(0, 4, 5, 1, 2, 3).reshape(n * out_h * out_w, -1)
            return (self.columns @ self.w.reshape(2, -1).T).reshape(n, out_h, out_w, -1).transpose(0, 3, 1, 2)

    conv = Conv()
    for _ in range(2):
        yield conv.forward(normal(2, 1, 3, 3))
        conv.w *= 0.5


@twins(compilations=3)
def test_metrics_over_batches_of_any_size(jit):
    class Metrics:
        def __init__(self):
            self.confusion, self.seen, self.sums = np.zeros((3, 3), int), 0, defaultdict(float)

        @jit
        def update(self, logits, labels, **extra):
            np.add.at(self.confusion, (labels, logits.argmax(-1)), 1)
            self.seen += len(labels)
            for name, value in extra.items():
                self.sums[name] += value * len(labels)
            return {name: total / self.seen for name, total in self.sums.items()}

    metrics = Metrics()
    for rows in range(2, 9):
        yield metrics.update(normal(rows, 3), np.random.randint(3, size=rows), loss=1 / rows)


@twins(compilations=3)
def test_mean_of_a_growing_history(jit):
    losses = []

    @jit
    def step(x):
        losses.append(float((x**2).mean()))
        return np.mean(losses), np.mean(losses[-2:])

    for _ in range(9):
        yield step(normal(3))


@twins(compilations=3)
def test_cache_as_a_growing_list(jit):
    keys = []

    @jit
    def attend(x):
        keys.append(x * 2)
        return np.stack(keys) @ x

    for _ in range(9):
        yield attend(normal(3))


@twins(compilations=6)
def test_random_crop_and_flip(jit):
    rng = np.random.default_rng(0)

    @jit
    def augment(image):
        top, left = rng.integers(0, 4, size=2)
        crop = image[top : top + 3, left : left + 3]
        return (crop[:, ::-1] if rng.random() < 0.5 else crop) * rng.uniform(0.9, 1.1)

    for _ in range(16):
        yield augment(normal(6, 6))


@twins
def test_embedding_of_words(jit):
    vocabulary, table = {word: k for k, word in enumerate("abcd")}, normal(4, 3)

    @jit
    def embed(words):
        return table[[vocabulary[word] for word in words]].mean(0)

    for words in ("ab", "cd", "ba", "dd"):
        yield embed(list(words))


@twins(compilations=2)
def test_logistic_regression_from_a_command_lines_options(jit):
    options, w = argparse.Namespace(lr=0.1, penalty="l2", verbose=True), np.zeros(3)

    @jit
    def step(X, y):
        nonlocal w
        gradient = X.T @ (1 / (1 + np.exp(-X @ w)) - y) / y.size
        w -= options.lr * (gradient + {"l1": np.sign, "l2": lambda w: w}[options.penalty](w))
        if options.verbose:
            print("w =", np.round(w, 3), "|", " ".join(f"{a:+.2f}" for a in gradient))

    for options.penalty in ("l2", "l2", "l1"):
        yield step(normal(4, 3), np.ones(4))


@twins(compilations=3)
def test_trajectory_recorded_by_step(jit):
    class Oscillator:
        def __init__(self):
            self.x, self.v, self.step, self.path, self.snapshots = normal(3), normal(3), 0, np.zeros((9, 3)), []

        @jit
        def advance(self, dt=0.1):
            self.v -= dt * self.x
            self.x += dt * self.v
            self.path[self.step] = self.x
            if self.step % 4 == 0:
                self.snapshots.append((self.step * dt, self.x.copy()))
            self.step += 1

    oscillator = Oscillator()
    for _ in range(9):
        yield oscillator.advance()


@twins
def test_metropolis_with_an_if(jit):
    class Chain:
        def __init__(self):
            self.x, self.accepted, self.samples, self.rng = np.zeros(3), 0, [], np.random.default_rng(0)

        @jit
        def step(self):
            proposal = self.rng.normal(self.x, 0.8)
            if np.log(self.rng.random()) < 0.5 * (self.x @ self.x - proposal @ proposal):
                self.x[:] = proposal
                self.accepted += 1
            self.samples.append(self.x.copy())

    chain = Chain()
    for _ in range(10):
        yield chain.step()


@twins
def test_early_stopping(jit):
    w, best = normal(3), {"loss": math.inf, "patience": 2}

    @jit
    def step(batches):
        nonlocal w
        w -= 0.3 * (w - next(batches))
        if (loss := float(w @ w)) < best["loss"]:
            best.update(loss=loss, w=w.copy())
            print(f"better: {loss:.3f}")
        elif best["patience"] == 0:
            raise StopIteration(loss)
        else:
            best["patience"] -= 1

    batches = iter(list(normal(10, 3)))
    for _ in range(10):
        yield outcome(step, batches)


@twins
def test_iteration_until_convergence(jit):
    @jit
    def solve(a, b, x):
        steps = 0
        while np.linalg.norm(residual := b - a @ x) > 0.1:
            x += residual / np.diag(a)
            steps += 1
        return steps

    a, x = normal(3, 3) + 6 * np.eye(3), np.zeros(3)
    for scale in (1, 0.01, 5, 1):
        yield solve(a, scale * normal(3), x)
