"""Loops from outside deep learning, of many kinds. Each returns (subject, arguments)."""

import numpy as np
import paddle
import paddle.nn.functional as F

from benchmarks.workloads import randn


def uniform(low, high, *shape):
    return paddle.to_tensor(np.random.uniform(low, high, shape).astype("float32"))


def integers(low, high, *shape):
    return paddle.to_tensor(np.random.randint(low, high, shape), "int64")


def heat_plate():
    """A stencil: Jacobi's iteration for the steady temperature of a plate with fixed edges."""

    def relax(plate):
        plate = plate.clone()
        change = paddle.ones([])
        while change > 1e-3:
            inner = (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]) / 4
            change = (inner - plate[1:-1, 1:-1]).abs().max()
            plate[1:-1, 1:-1] = inner
        return plate

    plate = paddle.zeros([64, 64])
    plate[0] = 1.0
    return relax, (plate,)


def newton_schulz():
    """Matrix products: the inverse of a matrix by Newton's method."""

    def invert(a):
        identity = paddle.eye(a.shape[0])
        x = a.T / (a.abs().sum(0).max() * a.abs().sum(1).max())
        residual = identity - a @ x
        while residual.abs().max() > 1e-4:
            x = x + x @ residual
            residual = identity - a @ x
        return x

    return invert, (randn(96, 96) / 24 + paddle.eye(96),)


def sparse_recovery():
    """`topk`: iterative hard thresholding finds the ten non-zero entries of a signal."""

    def recover(sensing, measured):
        x = paddle.zeros([sensing.shape[1]])
        residual = measured
        steps = 0
        while residual.norm() > 1e-4 and steps < 200:
            moved = x + 0.5 * (sensing.T @ residual)
            _, largest = paddle.topk(moved.abs(), 10)
            x = paddle.zeros_like(x)
            x[largest] = moved[largest]
            residual = measured - sensing @ x
            steps += 1
        return x

    sensing = randn(128, 256) / 128**0.5
    return recover, (sensing, sensing[:, 3:250:25] @ uniform(1, 2, 10))


def kmeans():
    """Broadcasts and reductions: Lloyd's algorithm, until no point changes its cluster."""

    def cluster(points, centres):
        labels = paddle.full([points.shape[0]], -1, "int64")
        while True:
            distances = ((points.unsqueeze(1) - centres.unsqueeze(0)) ** 2).sum(-1)
            nearest = distances.argmin(1)
            if (nearest == labels).all():
                break
            labels = nearest
            members = F.one_hot(labels, centres.shape[0])
            centres = members.T @ points / members.sum(0).clip(min=1).unsqueeze(1)
        return centres

    points = randn(1000, 8) + 2 * randn(10, 8).tile([100, 1])
    return cluster, (points, points[:100:11] * 0.5)


def edit_distance():
    """Scalars and item writes: Levenshtein's table for two padded strings."""

    def distance(source, target, rows, columns):
        table = paddle.zeros([source.shape[0] + 1, target.shape[0] + 1], "int64")
        table[:, 0] = paddle.arange(source.shape[0] + 1)
        table[0, :] = paddle.arange(target.shape[0] + 1)
        for i in range(1, rows + 1):
            for j in range(1, columns + 1):
                if source[i - 1] == target[j - 1]:
                    table[i, j] = table[i - 1, j - 1]
                else:
                    table[i, j] = 1 + min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])
        return table[rows, columns]

    lengths = paddle.to_tensor(40, "int64"), paddle.to_tensor(36, "int64")
    return distance, (integers(1, 5, 48), integers(1, 5, 48), *lengths)


def knapsack():
    """Slices with run-time bounds: the best value for each capacity, one item at a time."""

    def pack(weights, values, count, capacity):
        best = paddle.zeros([capacity + 1])
        for item in range(count):
            weight = weights[item]
            if weight <= capacity:
                best[weight:] = paddle.maximum(best[weight:], best[:-weight] + values[item])
        return best

    sizes = paddle.to_tensor(100, "int64"), paddle.to_tensor(1000, "int64")
    return pack, (integers(5, 80, 100), uniform(1, 10, 100), *sizes)


def dijkstra():
    """`argmin` and a row at a time: shortest paths in a dense graph."""

    def shortest_paths(lengths, source):
        distance = paddle.full([lengths.shape[0]], float("inf"))
        distance[source] = 0.0
        done = paddle.zeros([lengths.shape[0]], "bool")
        while not done.all():
            node = distance.masked_fill(done, float("inf")).argmin()
            done[node] = True
            distance = paddle.minimum(distance, distance[node] + lengths[node])
        return distance

    return shortest_paths, (uniform(1, 100, 256, 256), paddle.to_tensor(1, "int64"))


def breadth_first():
    """Masks and `nonzero`: the number of hops to each node of a road-like graph."""

    def hops(neighbours, source):
        depth = paddle.full([neighbours.shape[0]], -1, "int64")
        depth[source] = 0
        frontier = source.reshape([1])
        level = 0
        while True:
            level += 1
            reached = neighbours[frontier].flatten()
            unseen = reached[depth[reached] < 0]
            if unseen.shape[0] == 0:
                break
            depth[unseen] = level
            frontier = paddle.nonzero(depth == level).flatten()
        return depth

    nearby = paddle.arange(2000).unsqueeze(1) + integers(-40, 41, 2000, 6)
    return hops, (nearby.clip(1, 1999), paddle.to_tensor(1000, "int64"))


def predator_prey():
    """Small vectors and a list: the Lotka-Volterra equations, with an adaptive Runge-Kutta step."""

    def slope(y):
        return paddle.stack([1.5 * y[0] - y[0] * y[1], y[0] * y[1] - 3 * y[1]])

    def integrate(y, end):
        time, step = paddle.zeros_like(end), end / 1000
        path = [y]
        while time < end:
            k1 = slope(y)
            k2 = slope(y + step / 2 * k1)
            k3 = slope(y + 3 * step / 4 * k2)
            new = y + step * (2 * k1 + 3 * k2 + 4 * k3) / 9
            error = (step * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * slope(new)) / 72).abs().max()
            if error < 1e-4:
                time, y = time + step, new
                path.append(y)
            step = step * (0.9 * (1e-4 / error) ** (1 / 3)).clip(0.2, 5)
        return paddle.stack(path)

    return integrate, (paddle.to_tensor([1.0, 1.0], "float64"), paddle.to_tensor(10.0, "float64"))


def gravity():
    """All pairs: 64 bodies, with a time step that shrinks as they come close."""

    def simulate(position, velocity, mass, end):
        time = paddle.zeros([])
        while time < end:
            offset = position.unsqueeze(0) - position.unsqueeze(1)
            pull = mass * paddle.rsqrt(offset.square().sum(-1) + 0.05) ** 3
            acceleration = (offset * pull.unsqueeze(-1)).sum(1)
            step = paddle.minimum(0.02 / acceleration.norm(axis=-1).max().sqrt(), end - time)
            velocity = velocity + step * acceleration
            position = position + step * velocity
            time = time + step
        return position

    bodies = randn(64, 3), 0.3 * randn(64, 3), uniform(0.5, 1.5, 64) / 64
    return simulate, (*bodies, paddle.to_tensor(2.0))


LOOPS = [
    heat_plate,
    newton_schulz,
    sparse_recovery,
    kmeans,
    edit_distance,
    knapsack,
    dijkstra,
    breadth_first,
    predator_prey,
    gravity,
]
