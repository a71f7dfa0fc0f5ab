"""Conversations and texts that many tests use."""

from hypothesis import strategies as st


def user(content, **more):
    return {"role": "user", "content": content, **more}


def system(content):
    return {"role": "system", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(arguments, name="get_weather", call_id="call00001"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calls(*each, content="", **more):
    return assistant(content, tool_calls=list(each), **more)


def result(content, name="get_weather", call_id="call00001"):
    return {"role": "tool", "content": content, "tool_call_id": call_id, "name": name}


def tool(name="get_weather", description="Gives the weather.", **types):
    properties = {
        key: {"type": kind, "description": f"The {key}."} for key, kind in (types or {"city": "string"}).items()
    }
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


HI = [user("Hi")]
TOOLS = [tool()]
ROUND_TRIP = [user("Weather?"), calls(call({"city": "Oslo"})), result("Rainy")]

# All of these are in Unicode 14, on which the oracles and Python agree.
FRAGMENTS = [
    *" \t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u2003\u2028\u2029\u202f\u3000\u200b\u200d\ufeff",
    *["  ", "    ", "\n\n", "\r\n", " \n ", "\n\n\n", "▁", "▁▁", "\0"],
    *["the", " quick", "Hello", " World", "HTTPServer", "camelCase", "'s", "'LL", "n't", "ſ", "İ", "ß", "ǅ"],
    *["é", "e\u0301", "\u0301", "\u0323\u0307", "Å", "\u212b", "ﬁ", "한글", "\u1112\u1161\u11ab", " Việt"],
    *["你好", "世界。", "かな", "カナ", "привет", "مرحبا", "שלום", "नमस्ते", "ไทย", "Ελλάς"],
    *["🦉", "👩‍👩‍👧", "🇳🇴", "❤️", "𝔘", "\ufffd"],
    *["0", "7", "42", "123", "1234567", "3.14", "٣٤", "²", "½", "Ⅷ"],
    *[".", "...", "!?", ",", "-", "_", "/", "://", "(", ")", "{}", "$", "`", "<", ">", "</", "<table>", "\\", '"'],
]
mixed_text = st.lists(st.sampled_from(FRAGMENTS) | st.characters(max_codepoint=0x52F), max_size=24).map("".join)
