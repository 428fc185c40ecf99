"""A function of the user's, written `file.py:function`. `status` imports this, so it needs no pydantic."""

import re
from pathlib import Path
from typing import TypeGuard

USERS_FUNCTION = re.compile(r".+\.py:\w+")


def is_users_function(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and USERS_FUNCTION.fullmatch(value) is not None


def without_folder(value: object) -> object:
    """Where the file lies is part of no name and no key."""
    if is_users_function(value):
        return Path(value).name
    return value
