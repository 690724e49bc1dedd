"""Sends a server requests drawn from its own schemas, with edge values, and reports what broke."""

import copy
import json
import random

import httpx

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PATIENCE_SECONDS = 120
_TEXTS = ["", " ", "a", "</s>", "<|eos|>", "__de__", "<|im_end|>", "{{ 1 }}", "東京\0", "a " * 70]
_EDGES = {
    "integer": [0, 1, -1, 2, 7, 60, 2**31, 2**63, -(2**63) - 1],
    "number": [0, 1, -1, 0.5, 2, 1e-30, 1e38, 1e300, float("inf"), float("nan")],
    "boolean": [True, True, False],
    "string": _TEXTS,
    "null": [None],
}
_KEYS = ["a", "0", "-1", "7", "99999999", "type", "messages", "tokenize", "return_tensors"]
_DEEPEST = 5
_NESTED = "sampling_params"  # One endpoint has most of its fields in this.
# vLLM fails on this for every model, before a renderer sees the request.
_VLLMS_OWN = "'ResponseOutputRefusal' object has no attribute"


def usual_bodies(text, ids):
    """A good request for each endpoint."""
    messages, short = [{"role": "user", "content": text}], {"max_tokens": 3}
    return {
        CHAT: {"messages": messages, **short},
        f"{CHAT}/batch": {"messages": [messages, messages], **short},
        COMPLETIONS: {"prompt": ids, **short},
        "/v1/responses": {"input": text, "max_output_tokens": 3},
        "/v1/messages": {"messages": messages, **short},
        "/v1/messages/count_tokens": {"messages": messages},
        "/tokenize": {"messages": messages},
        "/detokenize": {"tokens": ids},
        "/inference/v1/generate": {"token_ids": ids, "sampling_params": short},
    }


class Schemas:
    def __init__(self, document, rng):
        self.paths, self._rng = document["paths"], rng
        self._named = document["components"]["schemas"]

    def _resolved(self, schema):
        return self._named[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def fields(self, path):
        body = self.paths[path]["post"]["requestBody"]["content"]["application/json"]["schema"]
        forms = map(self._resolved, body.get("anyOf", [body]))
        fields = {name: each for form in forms for name, each in form["properties"].items()}
        inner = self._resolved(fields.get(_NESTED, {})).get("properties", {})
        return fields | {f"{_NESTED}.{name}": each for name, each in inner.items()}

    def draw(self, schema, depth=0):
        schema, rng = self._resolved(schema), self._rng
        if "const" in schema:
            return schema["const"]
        if "enum" in schema:
            return rng.choice(schema["enum"])
        if forms := schema.get("anyOf") or schema.get("oneOf"):
            # Null is mostly the default, and so the least likely to find anything.
            weights = [0.15 if form.get("type") == "null" else 1 for form in forms]
            return self.draw(rng.choices(forms, weights)[0], depth)
        kind = schema.get("type") or rng.choice([*_EDGES, "array", "object"])
        if kind in _EDGES:
            return rng.choice(_EDGES[kind])
        count = rng.choice([0, 1, 1, 2]) if depth < _DEEPEST else 0
        if kind == "array":
            return [self.draw(schema.get("items", {}), depth + 1) for _ in range(count)]
        if fields := schema.get("properties"):
            names = [*schema.get("required", ()), *rng.choices(sorted(fields), k=count)]
            return {name: self.draw(fields[name], depth + 1) for name in names}
        values = schema.get("additionalProperties")
        values = values if isinstance(values, dict) else {}
        return {rng.choice(_KEYS): self.draw(values, depth + 1) for _ in range(count)}


def requests(schemas, bodies, rng, rounds):
    """Each round draws every field of every endpoint once, one to three at a time."""
    for _ in range(rounds):
        for path in filter(schemas.paths.__contains__, bodies):
            fields = schemas.fields(path)
            names = rng.sample(sorted(fields), len(fields))
            while names:
                count = rng.randint(1, 3)
                some, names = names[:count], names[count:]
                body = copy.deepcopy(bodies[path])
                for name in some:
                    holder = body[_NESTED] if "." in name else body
                    holder[name.rpartition(".")[2]] = schemas.draw(fields[name])
                yield path, body


def _fault_of(response):
    """A stream has sent its 200 before it can fail, and gives the status in an event."""
    is_stream = "event-stream" in response.headers.get("content-type", "")
    failed = is_stream and any(f'"code":{gap}5' in response.text for gap in ("", " "))
    failed |= response.status_code >= 500
    return response.text[-300:] if failed and _VLLMS_OWN not in response.text else None


def faults(server, text, *, seed=0, rounds=1):
    """Each request that got a 5xx, with the reply. It raises if a request harms the server."""
    # The server drops a connection after a 500, so none is used twice.
    headers, rng = {"Content-Type": "application/json", "Connection": "close"}, random.Random(seed)
    options = {"base_url": server.url, "headers": headers, "timeout": PATIENCE_SECONDS}
    with httpx.Client(trust_env=False, **options) as http:

        def post(path, body):
            return http.post(path, content=json.dumps({"model": server.model} | body))

        ids = post("/tokenize", usual_bodies(text, [])["/tokenize"]).json()["tokens"]
        bodies = usual_bodies(text, ids)

        def usual_reply():
            reply = post(CHAT, bodies[CHAT] | {"temperature": 0, "return_token_ids": True}).json()
            return [(each["message"], each["token_ids"]) for each in reply.get("choices", ())]

        def fault_of(path, body):
            try:
                return _fault_of(post(path, body))
            except httpx.RemoteProtocolError as error:
                return f"The stream was cut: {error}"

        assert (usual := usual_reply())
        schemas = Schemas(http.get("/openapi.json").json(), rng)
        for path, body in requests(schemas, bodies, rng, rounds):
            try:
                if fault := fault_of(path, body):
                    yield path, body, fault
                assert usual_reply() == usual, "The next request's reply changed."
            except (AssertionError, httpx.HTTPError) as error:
                error.add_note(f"After {path}: {body}")
                raise
