import json

from tests.support.model import fresh_id
from tests.support.wire import says


def calls(*asked):
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in asked]
    listed = [{"id": fresh_id("call_"), "type": "function", "function": f} for f in functions]
    return says(None, tool_calls=listed)
