"""Programs no single graph can express: refusing is right, a silently wrong result is not."""

from tests.conformance.case import case, tensor

signs = lambda: [
    (tensor([1.0, 2.0, 3.5]),),
    (tensor([-1.0, -2.5, 0.5]),),
    (tensor([0.5, -0.25, 4.0]),),
]
counts = lambda: [(tensor([1.0, -2.0, 0.5]), tensor(n)) for n in (3, 0, 1, 5)]


@case(inputs=signs, may_refuse=True)
def string_chosen_by_tensor(x):
    label = "negative"
    if x.sum() > 0:
        label = "positive"
    return x * 2, label


@case(inputs=counts, may_refuse=True)
def string_built_in_tensor_loop(x, n):
    path = "root"
    for _ in range(n):
        x = x / 2
        path += "/half"
    return x, path


@case(inputs=signs, may_refuse=True)
def dict_key_removed_under_tensor_condition(x):
    heads = {"main": x, "auxiliary": x * 0.5}
    if x.min() < 0:
        heads.pop("auxiliary")
    return heads


@case(inputs=counts, may_refuse=True)
def set_mutated_in_tensor_loop(x, n):
    seen = set()
    for i in range(n):
        seen.add(int(x[i % 3]))
    return x * len(seen)


@case(inputs=counts, may_refuse=True)
def iterator_consumed_in_tensor_loop(x, n):
    rates = iter([0.5, 0.4, 0.3, 0.2, 0.1, 0.05])
    for _ in range(n):
        x = x * next(rates)
    return x


@case(inputs=signs, may_refuse=True)
def generator_advanced_under_tensor_condition(x):
    def decay(rate):
        while True:
            yield rate
            rate /= 2

    rates = decay(0.5)
    if x.sum() > 0:
        x = x * next(rates)
    return x + next(rates)


@case(inputs=signs, may_refuse=True)
def tuple_length_chosen_by_tensor(x):
    outputs = (x,)
    if x.min() < 0:
        outputs += (x.abs(),)
    return outputs


@case(inputs=signs, may_refuse=True)
def dtype_chosen_by_tensor(x):
    if x.min() > 0:
        y = x.astype("int64")
    else:
        y = x * 0.5
    return y


@case(inputs=signs, may_refuse=True)
def tensor_value_formatted_into_result(x):
    best = x.argmin().item()
    return x[best], f"class_{best}"
