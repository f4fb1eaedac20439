"""Wrappers around Paddle's private APIs, and the means of patching Paddle.

Only this package and `backends.paddle` may import those APIs.
"""

from .versions import refuse_if_too_old

refuse_if_too_old()  # before a module here fails on some name that an old Paddle lacks
