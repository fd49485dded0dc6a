"""How much memory an object keeps alive."""

import gc
import sys
from types import FunctionType, ModuleType


def bytes_held(root):
    """Structs that the collector does not track still tell it their fields."""
    seen, waiting = {}, [root]
    while waiting:
        each = waiting.pop()
        if id(each) not in seen and not isinstance(each, type | ModuleType | FunctionType):
            seen[id(each)] = each
            waiting += gc.get_referents(each)
            waiting += [getattr(each, name, None) for name in getattr(type(each), "__struct_fields__", ())]
            waiting += each if isinstance(each, dict) else ()
    return sum(map(sys.getsizeof, seen.values()))
