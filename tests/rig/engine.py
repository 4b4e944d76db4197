"""A stand-in for a vLLM server. It checks requests as vLLM does, and says yes when the first row starts above zero."""

import base64
import io
import itertools
import json
import math
import threading
import time

import numpy as np
import torch
from stillskip.models import Checkpoint

from rig.made import make_record, repaired
from rig.servers import Web

POISON, BREAKS, REFUSED_LATE = 99, 98, 97  # answered with 400, with 500, and with an error inside a 200


def scene(model, seq, signs, name="cam", **changes):
    """A record of the tiny SmolVLM with one step per sign. A step like the one before it keeps no tokens."""
    counts = [4 if n == 0 or sign != signs[n - 1] else 0 for n, sign in enumerate(signs)]
    rows = np.concatenate(
        [np.full((4, 64), sign, np.float32)[:count] for sign, count in zip(signs, counts, strict=True)]
    )
    checkpoint = Checkpoint(model)
    return make_record(
        seq,
        name,
        (len(signs), 2, 2),
        counts=counts,
        rows=rows,
        model=checkpoint.name,
        revision=checkpoint.revision,
        **changes,
    )


def overfull_scene(model, seq, signs, **changes):
    """Like `scene`, but pruning has kept the first step alone. Only the repairs show what followed."""
    changed = [0] + [4 * (sign != earlier) for earlier, sign in itertools.pairwise(signs)]
    record = scene(model, seq, signs[:1] * len(signs), changed=changed, **changes)
    return repaired(record, np.float32(signs).repeat(4 * 64).reshape(-1, 64))


class StandIn(Web):
    def __init__(self, model, key=None, port=None):
        self.model, self.key, self.requests = model, key, []
        self.delay_s, self.in_flight, self.max_in_flight = 0, [], 0
        self.status = 200  # with any other, it fails every question
        self.schemas = []  # that answers were to fit
        self.words = None  # what it says, in place of the usual
        self.sees = lambda parts: parts[-1][0, 0] > 0
        self.probability = None  # of yes, from the first row and the question, in place of `sees`
        self.open = threading.Event()  # clear it to hold requests up
        self.open.set()
        super().__init__(self._handle, port)

    def _handle(self, request, body):
        if self.key and request.headers["Authorization"] != f"Bearer {self.key}":
            return 401, b"{}"
        if request.path == "/v1/models":
            return 200, json.dumps({"data": [{"id": "served", "root": self.model}]}).encode()
        if self.status != 200:
            return self.status, b'{"error": "not now"}'
        (message,) = body["messages"]
        parts = [
            torch.load(io.BytesIO(base64.b64decode(p["data"])))
            for p in message["content"]
            if p["type"] == "prompt_embeds"
        ]
        if body["model"] != "served" or any(
            p.dim() != 2 or not len(p) or p.shape[1] != 64 or not p.is_floating_point() or p[0, 0] == POISON
            for p in parts
        ):
            return 400, b'{"error": "bad prompt_embeds"}'
        text = message["content"][-1]["text"]
        self.requests.append((parts, text))
        self.schemas += [body["response_format"]["json_schema"]["schema"]] if "response_format" in body else []
        self.in_flight.append(text)
        self.max_in_flight = max(self.max_in_flight, len(self.in_flight))
        self.open.wait(60)
        time.sleep(self.delay_s)
        self.in_flight.pop()
        if parts and parts[0][0, 0] == BREAKS:
            return 500, b'{"error": "boom"}'
        if parts and parts[0][0, 0] == REFUSED_LATE:
            error = json.dumps({"error": {"message": "out of range"}})
            return 200, [f"data: {error}\n\n".encode()] if body.get("stream") else error.encode()
        yes = bool(parts) and self.sees(parts) and "submarine" not in text
        if body.get("stream"):
            words = ["Somebody", " is there."] if yes else ["Nobody", " is there."] if parts else ["In", " short."]
            words = self.words(parts) if self.words else words
            choices = [{"delta": {"content": word}} for word in words[: body["max_tokens"]]]
            choices[-1]["finish_reason"] = "length" if len(words) > body["max_tokens"] else "stop"
            events = [json.dumps({"choices": [choice]}) for choice in choices]
            return 200, [f"data: {event}\n\n".encode() for event in [*events, "[DONE]"]]
        likely = 0.97 if yes else 0.03
        if self.probability and parts and "submarine" not in text:
            likely = self.probability(parts[-1][0].tolist(), text)
        top = [{"token": " Yes", "logprob": math.log(likely)}, {"token": " No", "logprob": math.log(1 - likely)}]
        choice = {"message": {"content": "Yes" if yes else "No"}, "logprobs": {"content": [{"top_logprobs": top}]}}
        return 200, json.dumps({"choices": [choice]}).encode()
