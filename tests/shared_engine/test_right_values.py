"""The masks leave the model the value that its prompt asks for."""


async def test_a_multiple_may_be_negative(client):
    """With no key before it, this small model is all but undecided about the sign."""
    fields = {"degrees": {"type": "integer", "multipleOf": 5}}
    schema = {"type": "object", "properties": fields, "required": ["degrees"]}
    result = await client.generate("It is -15 degrees", schema=schema, temperature=0, max_tokens=16)
    assert result.value == {"degrees": -15}
