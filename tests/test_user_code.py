import paddle

from dy2st.testing import assert_same


def test_an_object_may_keep_its_own_module_as_cythons_functions_do():
    class Scale:
        __module__ = property(lambda self: "elsewhere")
        factor = 2.0

    scale = Scale()
    assert_same(lambda x: x * getattr(scale, "factor", 1.0), [(paddle.ones([2]),)])
