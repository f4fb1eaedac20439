"""Python that involves no tensor condition: conversion must leave its meaning alone."""

import paddle

from tests.conformance.case import case, tensor

one = lambda: [(tensor([1.0, 2.0]),)]


@case(inputs=one)
def else_clauses_of_loops(x):
    for k in range(2):
        x = x + k
    else:
        x = x * 3
    while k > 0:
        k -= 1
    else:
        x = x - 1
    return x


@case(inputs=one, pure=False)
def while_test_runs_once_a_turn(x):
    queue = [0, 1, 2, 3]
    while queue.pop():
        x = x + 1
    return x, len(queue)


@case(inputs=one)
def list_grows_while_it_is_iterated(x):
    work = [3]
    for k in work:
        if k > 0:
            work.append(k - 1)
        x = x + k
    return x


@case(inputs=one)
def break_leaves_the_iterator_where_it_stopped(x):
    numbers = iter(range(10))
    for k in numbers:
        if k == 2:
            break
    return x + next(numbers)


@case(inputs=one)
def multiline_string_keeps_its_text(x):
    text = """one
    # two
three"""
    return x + len(text)


@case(inputs=one)
def builtins_shadowed_by_locals(x):
    int, len, range = (lambda v: 7), (lambda v: 9), (lambda v: [5])
    for k in range(3):
        x = x + k
    return x + int(x) + len(x)


@case(inputs=one)
def assert_message_is_built_only_on_failure(x):
    assert x is not None, [][0]
    return x + 1


@case(inputs=one, raises=True)
def unbound_local_raises(x, flag=False):
    if flag:
        y = x
    return x if y is None else y


@case(inputs=one)
def exception_caught_across_a_loop(x):
    try:
        for k in range(5):
            x = x + 1
            if k == 2:
                raise KeyError(k)
    except KeyError as error:
        x = x * error.args[0]
    return x


@case(inputs=one)
def finally_runs_on_break_and_return(x):
    log = []

    def inner():
        for k in range(3):
            try:
                if k == 1:
                    return k
            finally:
                log.append(k)

    return x + inner() + paddle.to_tensor(log, "float32")


@case(inputs=lambda: [(tensor(3.0e9, "float64"),)], pure=False)
def int_of_a_large_value(x):
    return int(x) + 1
